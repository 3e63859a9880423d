// Makes calls with an official TypeScript client. Takes a job as its JSON argument, and prints what it saw.
// A job without calls takes them from standard input, one a line, and prints each result as it comes.
import { createInterface } from "node:readline";
import * as v2 from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { StdioClientTransport as Stdio2 } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport as Sse1 } from "@modelcontextprotocol/sdk/client/sse.js";
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { takeResult } from "@modelcontextprotocol/sdk/experimental/tasks";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

type Call = { name: string; arguments: Record<string, unknown> };
type Job = { client: string; target: string | string[]; calls?: [string, Call["arguments"]][] };
type Kinds<T> = [new (it: { command: string; args: string[] }) => T, new (url: URL) => T, new (url: URL) => T];

const job: Job = JSON.parse(process.argv[2]);
const info = { name: job.client, version: "1" };
const capabilities = { elicitation: {} };
const accept = () => ({ action: "accept" as const, content: { name: "Ada", color: "green" } });

function transport<T>(...[Stdio, Sse, Http]: Kinds<T>): T {
  if (Array.isArray(job.target)) return new Stdio({ command: job.target[0], args: job.target.slice(1) });
  return new (job.target.endsWith("/sse") ? Sse : Http)(new URL(job.target));
}

async function connect1() {
  const listChanged = job.client.endsWith("relisting") ? { tools: { debounceMs: 0, onChanged: () => {} } } : {};
  const client = new Client1(info, { capabilities, listChanged });
  client.setRequestHandler(ElicitRequestSchema, accept);
  await client.connect(transport<Stdio1 | Sse1 | Http1>(Stdio1, Sse1, Http1));
  const { tools } = await client.listTools();
  const call = (params: Call) =>
    tools.find((tool) => tool.name === params.name)?.execution?.taskSupport === "required"
      ? takeResult(client.experimental.tasks.callToolStream(params))
      : client.callTool(params);
  return { client, tools, call, version: undefined };
}

async function connect2() {
  const tasks = new TasksClientExtension();
  const client = new v2.Client(info, { capabilities, versionNegotiation: { mode: "auto" }, extensions: [tasks] });
  client.setRequestHandler("elicitation/create", accept);
  await client.connect(transport<v2.Transport>(Stdio2, v2.SSEClientTransport, v2.StreamableHTTPClientTransport));
  const { tools } = await client.listTools();
  const call = async (params: Call) => {
    const outcome = await tasks.callTool(params);
    if (outcome.kind === "result") return outcome.result;
    await tasks.waitFor(outcome.task.taskId);
    // Fetched once more, as a client may: the second delivery must be treated like the first.
    const task = await tasks.get(outcome.task.taskId);
    if (task.status !== "completed") throw new Error(`the task is ${task.status}`);
    return task.result;
  };
  return { client, tools, call, version: client.getNegotiatedProtocolVersion() };
}

const { client, tools, call, version } = await (job.client.startsWith("typescript-1") ? connect1 : connect2)();
const results: unknown[] = [];
const attempt = (params: Call) => call(params).catch((error: unknown) => ({ rejected: String(error) }));
for (const [name, args] of job.calls ?? []) {
  results.push(await attempt({ name, arguments: args }));
  console.error(`called ${name}`);
}
console.log(JSON.stringify({ version: version ?? null, instructions: client.getInstructions() ?? "", tools, results }));
if (!job.calls) {
  for await (const line of createInterface(process.stdin)) console.log(JSON.stringify(await attempt(JSON.parse(line))));
}
await client.close();
