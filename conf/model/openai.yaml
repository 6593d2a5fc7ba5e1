provider: openai
id: gpt-5.2
base_url: https://api.openai.com/v1
api_key_env: OPENAI_API_KEY
reasoning: off
reasoning_levels: [off, low, medium, high, xhigh]
context_window: 400000
max_tokens: 32000
# The price is from the model catalogue in harness runtime 0.2.1rc2, in US dollars per million tokens.
price: {for_id: gpt-5.2, as_of: 2027-01, input: 1.75, cache_read: 0.175, output: 14}
