# bash, read, write, edit, glob, grep and skill. Every other set builds on these rows.
profile: sdk
rows: {}
