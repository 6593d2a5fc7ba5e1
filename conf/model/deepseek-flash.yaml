provider: deepseek
id: deepseek-flash
api_key_env: DEEPSEEK_API_KEY
# US dollars per million tokens, at peak hours.
price:
  for_id: deepseek-flash
  as_of: 2026-10
  input: 0.30
  cache_read: 0.006
  output: 1.20
  off_peak: {factor: 0.5, weekday_peak_hours_utc: [[1, 4], [6, 10]]}
