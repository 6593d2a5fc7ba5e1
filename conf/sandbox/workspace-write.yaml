# Writes only in its workspace and a private temp folder.
mode: workspace-write
read: [] # more paths to read
env: [] # more variables to pass
