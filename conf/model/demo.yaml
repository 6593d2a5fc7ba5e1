# Scripted replies on loopback, from conf/demo/PIPELINE.yaml or the file that model.script names.
provider: demo
id: demo
price: {input: 0, output: 0}
