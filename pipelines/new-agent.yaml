description: Drafts an agent for a role from what this project has, and saves it once you approve
inputs:
  role: "???"

tasks:
  catalog:
    call: pipelines.newagent:catalog

  draft:
    plugins: none
    prompt: |
      Design an agent for this role: {{ inputs.role }}

      Choose only from these options, and prefer a model whose key is set. Give the agent the cheapest model and the
      fewest rights that the role needs. Write its persona as a system prompt, in the language of the role.
      {{ tasks.catalog.text }}
    schema:
      type: object
      additionalProperties: false
      required: [name, persona_prompt, model, plugins, sandbox, skills, mcp]
      properties:
        name: {type: string, description: "Short, in lower case with hyphens."}
        persona_prompt: {type: string, minLength: 1}
        model: {type: string}
        plugins: {type: string}
        sandbox: {type: string}
        skills: {type: array, items: {type: string}}
        mcp: {type: array, items: {type: string}}
    checks:
      valid: {call: "pipelines.newagent:validate"}
    revisions: 2

  preview:
    call: pipelines.newagent:preview
    with: {draft: "{{ tasks.draft.data }}"}

  confirm:
    approve: "Save these files?\n\n{{ tasks.preview.text }}"

  save:
    needs: [confirm]
    call: pipelines.newagent:save
    with: {draft: "{{ tasks.draft.data }}"}
