draft:
  - tool: submit_result
    args:
      name: scripted-agent
      persona_prompt: "Your role: {{ inputs.role }}"
      model: deepseek-chat
      plugins: files
      sandbox: read-only
      skills: []
      mcp: []
