provider: anthropic
id: claude-sonnet-4-6
base_url: https://api.anthropic.com
api_key_env: ANTHROPIC_API_KEY
reasoning: off
reasoning_levels: [off, low, medium, high, max]
context_window: 1000000
max_tokens: 32000
compat: {forceAdaptiveThinking: true}
# The price is from the model catalogue in harness runtime 0.2.1rc2, in US dollars per million tokens.
price: {for_id: claude-sonnet-4-6, as_of: 2027-01, input: 3, cache_read: 0.3, cache_write: 3.75, output: 15}
