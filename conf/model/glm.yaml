# In mainland China: model.base_url=https://open.bigmodel.cn/api/paas/v4
provider: openai
id: glm-5.2
base_url: https://api.z.ai/api/paas/v4
api_key_env: ZAI_API_KEY
reasoning: high
reasoning_levels: [off, high, max]
context_window: 1000000
max_tokens: 32000
compat:
  thinkingFormat: zai
  supportsReasoningEffort: true
  supportsDeveloperRole: false
  supportsStore: false
  maxTokensField: max_tokens
# The price is from the model catalogue in harness runtime 0.2.1rc2, in US dollars per million tokens.
price: {for_id: glm-5.2, as_of: 2027-01, input: 1.4, cache_read: 0.26, output: 4.4}
