// Replaces the stock JSON-RPC row, so that one runtime hosts many sessions, each with its own settings.
// It only carries messages. Python makes every decision.
import { AsyncLocalStorage } from 'node:async_hooks'
import { open, readlink } from 'node:fs/promises'
import { LocalFileSystem } from '@deepseek-ai/dsh-fs-local'
import { ReasoningEffortId, createUserMessage } from '@deepseek-ai/dsh-llm'
import { setSandboxMode } from '@deepseek-ai/dsh-sandbox-policy'
import { buildForkSeed } from '@deepseek-ai/dsh-session'
import { JsonRpcLineTransport } from '@deepseek-ai/dsh-sdk-protocol'

export const name = 'dsh-runner-adapter'
export const inject = ['agents', 'fs', 'llm', 'sandbox', 'skills', 'subprocess', 'systemPrompt', 'tools']

const FIBER_ACTIVE = 2
const O_PATH = 0x200000
const PROGRESS_BYTES = 1024
const ERROR_CHARS = 2000

export function apply(ctx) {
  // The SDK can only blank the host's variables.
  for (const [key, value] of Object.entries(process.env)) if (value === '') delete process.env[key]

  const transport = new JsonRpcLineTransport(process.stdin, process.stdout)
  const roots = new Map() // the id of a session, or of one of its subagents -> what Python opened
  const questions = new Map()
  const currentCall = new AsyncLocalStorage()
  const currentTool = new AsyncLocalStorage()
  let outbox = []
  let tickets = 0

  // One ordered stream to Python, a batch per tick.
  function send(message) {
    if (outbox.push(message) > 1) return
    setImmediate(() => {
      transport.notify('batch', { messages: outbox })
      outbox = []
    })
  }
  const tell = (session, kind, fields) => send({ root: roots.get(session)?.id, session, kind, ...fields })
  const ask = (session, kind, fields) =>
    new Promise((resolve, reject) => {
      questions.set(++tickets, { resolve, reject })
      tell(session, kind, { ...fields, ticket: tickets })
    })

  ctx.on('session/created', (session) => {
    const root = roots.get(session.id) ?? roots.get(session.header.parentSession)
    if (!root) return
    roots.set(session.id, root)
    root.family.add(session.id)
    tell(session.id, 'log', { entry: { type: 'session', delegationDepth: 0, ...session.header } })
    root.logged.set(session.id, 0)
    forwardLog(session)
  })
  function forwardLog(session) {
    const logged = roots.get(session.id)?.logged
    if (!logged?.has(session.id)) return
    for (let seq = logged.get(session.id); seq < session.seq; seq++) tell(session.id, 'log', { entry: session.eventAt(seq) })
    logged.set(session.id, session.seq)
  }
  ctx.on('session/event', forwardLog)

  ctx.on('agent/created', ({ agent }) => {
    const root = roots.get(agent.session.id)
    if (root && root.id !== agent.session.id) equip(agent.ctx, root)
  })

  ctx.on('agent/request', async ({ agent }, next) => ({ ...(await next()), ...roots.get(agent.session.id)?.request }))

  // Every model call passes here: steps, retries, subagents and compaction.
  ctx.on('llm/stream', async function* (options, next) {
    const session = options.sessionId
    const size = Buffer.byteLength(JSON.stringify([options.system, options.tools, options.messages]))
    const { call, progress, ...orders } = await ask(session, 'call', { size, purpose: options.purpose, limit: options.maxTokens })
    const seen = { received: 0 }
    const report = () => tell(session, 'calling', { call, seen })
    const within = (work) => currentCall.run({ seen, report, ...orders }, work)
    const chunks = within(() => next()[Symbol.asyncIterator]())
    try {
      for (let step, reported = -PROGRESS_BYTES; !(step = await within(() => chunks.next())).done; ) {
        const chunk = step.value
        if (chunk.type === 'usage') seen.usage = chunk.usage
        if (chunk.type === 'finish') seen.finish = chunk.reason
        seen.received += Buffer.byteLength(chunk.text ?? chunk.argumentsDelta ?? '')
        if (progress && seen.received > reported + PROGRESS_BYTES) {
          reported = seen.received
          report()
        }
        yield chunk
      }
    } finally {
      tell(session, 'called', { call, seen })
      await chunks.return?.()
    }
  })

  ctx.on('agent/request-error', async ({ agent, failure }, next) => (await next()) ?? (await ask(agent.session.id, 'failed', { failure })))

  // The providers drop a failed call's status and token counts, and only DeepSeek's passes Retry-After on.
  const fetchItself = globalThis.fetch
  globalThis.fetch = async (address, request) => {
    const { seen, report, fields, withhold } = currentCall.getStore() ?? {}
    if (!seen) return fetchItself(address, request)
    if (fields) {
      const body = Object.entries(JSON.parse(request.body)).map(([key, value]) => [key, fields[key] ?? value])
      request = { ...request, body: JSON.stringify(Object.fromEntries(body)) }
    }
    if (withhold) {
      seen.body = request.body
      throw new Error('the request was withheld')
    }
    seen.sent = typeof request?.body === 'string' ? Buffer.byteLength(request.body) : (request?.body?.byteLength ?? 1)
    const response = await fetchItself(address, request).catch((error) => {
      seen.unreachable = !request?.signal?.aborted
      throw error
    })
    seen.status = response.status
    const wait = response.headers.get('retry-after')
    if (wait && !response.ok) send({ kind: 'retry-after', url: response.url, wait })
    if (!response.ok) seen.error = (await response.clone().text()).slice(0, ERROR_CHARS)
    if (!response.ok || !response.body) return response
    let line = ''
    const transform = (bytes, output) => {
      output.enqueue(bytes)
      const lines = (line + Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length).toString('latin1')).split('\n')
      line = lines.pop()
      for (const each of lines.filter((each) => /_tokens"|"error"|^error:/.test(each))) {
        try {
          const event = JSON.parse(each.slice(each.indexOf('{')))
          const error = event.error ?? event.response?.error ?? ((event.type === 'error' || each.startsWith('error:')) && event)
          if (error) seen.error = Buffer.from(JSON.stringify(error), 'latin1').toString().slice(0, ERROR_CHARS)
          const isFirst = !seen.counts
          seen.counts = { ...seen.counts, ...(event.usage ?? event.message?.usage ?? event.response?.usage) }
          if (isFirst) report()
        } catch {} // the provider reports what it cannot parse
      }
    }
    return new Response(response.body.pipeThrough(new TransformStream({ transform })), response)
  }

  // Replaces a service's method. The replacement gets the original, and then the arguments.
  function intercept(service, method, replacement) {
    const itself = Object.getPrototypeOf(service)[method]
    service[method] = function (...args) {
      return replacement(itself.bind(this), ...args)
    }
  }

  // Some chat templates refuse two user messages in a row. A provider drops a reply with nothing in it.
  intercept(ctx.llm, 'forAdapter', (itself, options, adapter) => {
    const messages = []
    const unsent = roots.get(options.sessionId)?.unsentSource
    for (const message of options.messages.filter(({ source }) => !unsent || source?.kind !== unsent)) {
      const last = messages.at(-1)
      const isEmpty = message.content.every(({ type, text }) => type === 'reasoning' || text?.trim() === '')
      if (message.role === 'user' && last?.role === 'user') {
        messages[messages.length - 1] = { ...last, content: [...last.content, { type: 'text', text: '\n\n' }, ...message.content] }
      } else if (message.role !== 'assistant' || !isEmpty) messages.push(message)
    }
    return itself({ ...options, ...roots.get(options.sessionId)?.wire, messages }, adapter)
  })

  ctx.on('system-prompt/assemble', async (_, { agent }, next) => {
    const assembly = await next()
    const root = roots.get(agent?.session.id)
    for (const tool of root ? assembly.tools : []) {
      Object.assign(tool, root.definitions?.[tool.name])
      for (const name of root.hiddenParameters[tool.name] ?? []) delete tool.parameters.properties?.[name]
    }
    return assembly
  })

  const withoutMuted = async ({ agent }, next) => {
    const decision = await next()
    const muted = roots.get(agent.session.id)?.mutedSources
    return muted && decision.messages ? { ...decision, messages: decision.messages.filter(({ source }) => !muted.includes(source.kind)) } : decision
  }
  ctx.on('agent/pre-step', withoutMuted, { prepend: true })

  // Python gives each session patterns to replace in what tools are told, and in what they answer.
  function replaced(value, rules) {
    if (typeof value === 'string') return rules.reduce((text, [pattern, other]) => text.replace(new RegExp(pattern, 'g'), () => other), value)
    if (Array.isArray(value)) return value.map((each) => replaced(each, rules))
    return value && typeof value === 'object' ? Object.fromEntries(Object.entries(value).map(([key, each]) => [key, replaced(each, rules)])) : value
  }

  intercept(ctx.tools, 'createExecution', (itself, exec) => {
    const root = roots.get(exec.agent?.session.id)
    return itself(root && !root.verbatimTools.includes(exec.name) ? { ...exec, arguments: replaced(exec.arguments, root.inArguments) } : exec)
  })

  intercept(ctx.tools, 'finishScheduledExecution', (itself, exec, outcome) => {
    const result = itself(exec, outcome)
    const rules = roots.get(exec.agent?.session.id)?.inResults ?? []
    return { ...result, content: result.content.map((block) => (block.type === 'text' ? replaced(block, rules) : block)) }
  })

  const textOnly = (value) => (typeof value === 'string' ? value : null)
  ctx.on('tools/pre-execute', async (exec, next) => {
    const session = exec.agent?.session.id
    const argument = roots.get(session)?.guarded[exec.name]
    if (!argument) return next()
    const { [argument]: path, command } = exec.arguments ?? {}
    const reason = await ask(session, 'guard', { tool: exec.name, path: textOnly(path), command: textOnly(command) })
    return reason ? { kind: 'deny', reason } : next()
  })

  // A command could swap a link between that check and the tool's own work. So a tool reads a file that is already
  // open and checked, changes a private copy that Python puts in place, and searches inside the sandbox.
  ctx.on('tools/execute', async (exec, next) => {
    const session = exec.agent?.session.id
    const root = roots.get(session)
    if (!root?.opensFiles || !root.guarded[exec.name]) return next()
    const files = []
    try {
      return await currentTool.run({ session, files, prefix: root.confinement?.prefix ?? [] }, next)
    } finally {
      await Promise.all(files.map((file) => file.close()))
    }
  })
  function wrap(service, method, replacement) {
    const itself = service[method].bind(service)
    service[method] = (...args) => (currentTool.getStore() ? replacement(currentTool.getStore(), itself, ...args) : itself(...args))
  }
  for (const method of ['readText', 'streamText', 'readBytes', 'readByteRange', 'listDir']) {
    wrap(ctx.fs, method, async ({ session, files }, itself, target, ...rest) => {
      const file = await open(target.targetKey, O_PATH)
      files.push(file)
      const targetKey = `/proc/self/fd/${file.fd}`
      const reason = await ask(session, 'guard', { tool: 'read', path: await readlink(targetKey) })
      if (reason && method === 'listDir') return []
      if (reason) throw new Error(reason)
      return itself({ ...target, targetKey }, ...rest)
    })
  }
  for (const method of ['writeText', 'editText']) {
    wrap(ctx.fs, method, ({ session }, _, target, change, expected, signal) =>
      ctx.fs.withLock(target.targetKey, async () => {
        const copy = { ...target, targetKey: await ask(session, 'stage', { path: target.targetKey }) }
        const versionOf = async (file) => (await ctx.fs.stat(file))?.version
        if (expected?.version && expected.version === (await versionOf(target))) expected = { ...expected, version: await versionOf(copy) }
        const outcome = await LocalFileSystem.prototype[method].call(ctx.fs, copy, change, expected, signal)
        await ask(session, 'commit', { copy: copy.targetKey, path: target.targetKey })
        return { ...outcome, version: (await versionOf(target)) ?? outcome.version }
      }),
    )
  }
  wrap(ctx.subprocess, 'spawn', ({ prefix }, itself, spec) => itself({ ...spec, argv: [...prefix, ...spec.argv] }))

  // ripgrep takes the last of two options, and `--` ends them.
  const searchOptions = new AsyncLocalStorage()
  ctx.on('tools/execute', (exec, next) => searchOptions.run(roots.get(exec.agent?.session.id)?.searchOptions[exec.name], next))
  const spawnItself = ctx.subprocess.spawn.bind(ctx.subprocess)
  ctx.subprocess.spawn = (spec) => {
    const end = spec.argv.includes('--') ? spec.argv.indexOf('--') : spec.argv.length
    return spawnItself({ ...spec, argv: spec.argv.toSpliced(end, 0, ...(searchOptions.getStore() ?? [])) })
  }

  const confineItself = ctx.sandbox.confine.bind(ctx.sandbox)
  async function confine(argv, policy, signal) {
    const { prefix, native, ...rules } = roots.get(policy.sessionId).confinement
    const inner = native ? await confineItself(argv, policy, signal) : { ...rules, argv }
    return { ...inner, argv: [...prefix, ...inner.argv] }
  }
  ctx.sandbox.confine = confine

  // An empty section or context takes the place of the harness's own of that name.
  function equip(scope, { toolFilter, skills, sections, mutedContexts }) {
    const systemPrompt = scope.get('systemPrompt')
    for (const section of sections) systemPrompt.section({ ...section, interpolate: false })
    for (const name of mutedContexts) systemPrompt.context({ name, order: 0, text: '' })
    if (toolFilter) scope.tools.restrict(toolFilter)
    for (const skill of skills) scope.get('skills').register(skill)
  }

  const setup = (root) => async (scope, agent) => {
    const order = scope.systemPrompt.getSectionOrder('DEPLOYMENT_PERSONA_PREFIX')
    scope.systemPrompt.section({ name: 'deployment:persona-prefix', order, text: root.persona, interpolate: false })
    setSandboxMode(agent.session, root.sandbox)
    if (root.seed) agent.session.append('working-directory/change', { cwd: root.cwd })
    equip(scope, root)
    for (const { concludes, ...tool } of root.tools) {
      scope.tools.register({
        ...tool,
        output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text }] },
        async execute(args, exec) {
          const text = await ask(root.id, 'tool', { tool: tool.name, args: JSON.stringify(args) })
          if (concludes) exec.concludeTurn()
          return text
        },
      })
    }
    for (const server of root.mcp) await scope.plugin(await import('@deepseek-ai/dsh-mcp-client'), server)
  }

  const agentOf = (id) => roots.get(id).handle.agent
  const commands = {
    async open(p) {
      const root = { ...p, family: new Set([p.id]), logged: new Map() }
      roots.set(p.id, root)
      const { reasoningEffort: effort, ...route } = p.model
      const agentOptions = effort ? { ...route, reasoningEffort: ReasoningEffortId(effort) } : route
      await ctx.llm.resolveCallConfig(agentOptions)
      const fork = p.seed ? { seed: buildForkSeed(p.seed, p.seed.length - 1), inheritedEventCount: p.seed.length } : {}
      const meta = { cwd: p.cwd, isSeeded: Boolean(p.seed) }
      root.opening = ctx.agents.create({ sessionId: p.id, meta, agentOptions, setup: setup(root), ...fork })
      root.handle = await root.opening
      return ctx.tools.schemas(root.handle.agent).map((tool) => (p.wantsSchemas ? tool : { name: tool.name }))
    },

    async redefine({ id, definitions }) {
      Object.assign(roots.get(id).definitions, definitions)
    },
    async observe({ id, paths }) {
      for (const path of paths) {
        const target = await ctx.fs.resolve(path)
        const version = (await ctx.fs.stat(target))?.version
        if (version) ctx.emit('fs/observed', target, { kind: 'present', version }, { agent: agentOf(id) })
      }
    },
    async prompt({ id, text, source }) {
      const agent = agentOf(id)
      agent.followup(createUserMessage({ content: [{ type: 'text', text }], source: { kind: source } }))
      // A subagent that ends wakes its parent again.
      do await agent.whenIdle()
      while ((await ctx.get('subagents')?.waitForChildren(agent)) || agent.status !== 'idle')
    },
    async cancel({ id }) {
      const family = [...roots.get(id).family].flatMap((member) => ctx.agents.get(member) ?? [])
      for (const agent of family) agent.cancel({ kind: 'user' })
      await Promise.all(family.map((agent) => agent.whenIdle()))
    },
    async close({ id }) {
      const root = roots.get(id)
      const handle = await root?.opening?.catch(() => {})
      if (handle) await ctx.get('subagents')?.drainDescendants([handle.agent])
      await handle?.dispose()
      for (const member of root?.family ?? []) roots.delete(member)
    },
    async confine({ argv, policy }) {
      return (await confineItself(argv, policy)).argv
    },
  }

  const describe = (error) => (error ? [error.message ?? String(error), describe(error.cause)].filter(Boolean).join(': ') : '')

  transport.onNotification(async (method, { ticket, ...params }) => {
    if (method === 'answer') {
      const question = questions.get(ticket)
      questions.delete(ticket)
      return params.error ? question.reject(new Error(params.error)) : question.resolve(params.value ?? undefined)
    }
    try {
      send({ kind: 'done', ticket, value: await commands[method](params) })
    } catch (error) {
      send({ kind: 'done', ticket, error: describe(error) })
    }
  })

  transport.onRequest(async (method) => {
    if (method === 'shutdown') {
      setImmediate(() => ctx.root.fiber.dispose().finally(() => process.exit(0)))
      return {}
    }
    const loader = ctx.get('loader')
    await loader.await()
    // Ctrl-C reaches the whole process group. Python stops the sessions first, so that their logs end whole.
    for (const signal of ['SIGINT', 'SIGTERM']) process.removeAllListeners(signal).on(signal, () => {})
    Error.stackTraceLimit = 0 // Cordis takes a stack trace for every effect, and Python gets only messages
    const inactive = {}
    for (const { disabled, fiber, options } of loader.entries()) {
      if (disabled || fiber?.state === FIBER_ACTIVE) continue
      const missing = Object.keys(fiber?.inject ?? {}).filter((service) => fiber.ctx.get(service) === undefined)
      const failure = fiber ? fiber.await() : import(options.name)
      inactive[options.id] = await failure.then(() => `it needs the services [${missing}]`, describe)
    }
    return { pid: process.pid, inactive }
  })

  ctx.effect(() => {
    transport.start()
    return () => transport.close()
  })
}
