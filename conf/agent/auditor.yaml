# Reads and criticises, and can change nothing.
model: deepseek-reasoner
persona: critic
plugins: standard
sandbox: read-only
skills: []
