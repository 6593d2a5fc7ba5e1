# Ollama's address. llama.cpp serves on port 8080 and vLLM on 8000: set model.base_url.
provider: openai
id: ???
base_url: http://127.0.0.1:11434/v1
context_window: auto
max_tokens: 4096
compat: {supportsDeveloperRole: false, supportsStore: false, maxTokensField: max_tokens}
