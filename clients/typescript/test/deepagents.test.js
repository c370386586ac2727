import assert from "node:assert/strict";
import { test } from "node:test";
import { MemorySaver } from "@langchain/langgraph";
import { CompositeBackend, createDeepAgent, StateBackend } from "deepagents";
import { Client, NotFoundError } from "kernelboxd";
import { KernelBoxSandbox } from "kernelboxd/deepagents";
import { KernelBoxTool } from "kernelboxd/langchain";
import { answer, client, deadUrl, newSession, problem, stub, text, waitUntil } from "./harness.js";
import { PYTHON, ScriptedModel, thread, turn } from "./model.js";

const id = "deepagents";
const sandbox = new KernelBoxSandbox({ sessionId: id });
const bytes = (content) => new TextEncoder().encode(content);

function agentOn(backend, tool = new KernelBoxTool()) {
  return createDeepAgent({
    model: new ScriptedModel(),
    tools: [tool],
    backend,
    checkpointer: new MemorySaver(),
  });
}

test("a deep agent keeps each thread's files and variables over its turns", async (t) => {
  const [agent, other] = [agentOn(new KernelBoxSandbox()), newSession(t)];
  const say = async (to, name, args) => (await turn(agent, thread(to), name, args)).text;
  await say(id, "write_file", { file_path: "/workspace/n.txt", content: "1\n2\n" });
  await say(id, PYTHON, { code: "total = sum(map(int, open('n.txt')))" });
  assert.match(await say(id, "execute", { command: "echo 39 >> n.txt" }), /exit code 0/);
  assert.match(await say(other, "execute", { command: "cat n.txt" }), /No such file.*exit code 1/s);
  await say(id, PYTHON, { code: "open('sum.txt', 'w').write(str(total + int(list(open('n.txt'))[-1])))" });
  assert.match(await say(id, "read_file", { file_path: "/workspace/sum.txt" }), /\b42\b/);
});

test("a subagent works in its parent's sandbox", async () => {
  const description = JSON.stringify({ name: PYTHON, args: { code: "delegated = total" } });
  await turn(agentOn(new KernelBoxSandbox()), thread(id), "task", {
    description,
    subagent_type: "general-purpose",
  });
  assert.equal((await client.execute(id, "delegated")).result, "3");
});

test("a large result is moved to a file that the agent can read", async () => {
  const agent = agentOn(new KernelBoxSandbox());
  const message = await turn(agent, thread(id), "execute", { command: "seq 100000" });
  const [path] = message.text.match(/\/large_tool_results\/\S+\.txt/);
  assert.ok(message.text.length < 5000);
  assert.match(text(await client.download(id, path)), /^1\n2\n.*\n100000\n/s);
  assert.match(
    (await turn(agent, thread(id), "read_file", { file_path: path, offset: 54320, limit: 1 })).text,
    /54321/,
  );
  assert.equal((await sandbox.write("/conversation_history/a.md", "summary")).error, undefined);
});

test("it follows the thread inside a composite backend, and never guesses one", async () => {
  const backend = new KernelBoxSandbox();
  const agent = agentOn(new CompositeBackend(backend, { "/notes/": new StateBackend() }));
  assert.match((await turn(agent, thread(id), "execute", { command: "cat sum.txt" })).text, /^42/);
  await assert.rejects(backend.execute("true"), /no thread id/);
  await assert.rejects(backend.downloadFiles(["/a"]), /no thread id/);
  assert.throws(() => new KernelBoxTool({ sessionId: backend.id }), /A session id is/);
});

test("the file tools work on awkward names and content", async () => {
  const [folder, name] = ["/workspace/it's $(x)", "sub/é b.txt"];
  const path = `${folder}/${name}`;
  await sandbox.write(path, "one 'two' $HOME\nthree three\n");
  assert.match((await sandbox.edit(path, "three", "3")).error, /Multiple/);
  assert.equal((await sandbox.edit(path, "three", "3", true)).occurrences, 2);
  assert.equal((await sandbox.read(path, 1, 1)).content.trim(), "2\t3 3");
  assert.deepEqual(
    (await sandbox.ls(folder)).files.map((file) => file.path),
    [`${folder}/sub/`],
  );
  assert.deepEqual(
    (await sandbox.glob("**/*.txt", folder)).files.map((file) => file.path),
    [name],
  );
  assert.deepEqual((await sandbox.grep("$HOME", folder)).matches, [
    { path, line: 1, text: "one 'two' $HOME" },
  ]);
  await sandbox.write(`${folder}/a.png`, "AP8=");
  assert.deepEqual((await sandbox.read(`${folder}/a.png`)).content, Uint8Array.of(0, 255));
  assert.equal((await sandbox.delete(folder)).error, undefined);
  assert.match((await sandbox.read(path)).error, /not found/);
});

test("a batch keeps its order and fails file by file", async () => {
  const paths = ["/tmp/ok", "relative", "/etc/x", "/tmp", "/tmp/ok/under", "/tmp/locked"];
  const uploads = await sandbox.uploadFiles(paths.map((path) => [path, bytes(path)]));
  const errors = [null, "invalid_path", "permission_denied", "is_directory", "invalid_path", null];
  assert.deepEqual(
    uploads,
    paths.map((path, i) => ({ path, error: errors[i] })),
  );
  await sandbox.execute("chmod 000 /tmp/locked");
  const downloads = await sandbox.downloadFiles(paths);
  assert.deepEqual(
    downloads.map(({ content, error }) => error ?? text(content)),
    ["/tmp/ok", "invalid_path", "file_not_found", "is_directory", "invalid_path", "permission_denied"],
  );
  assert.match(
    (await sandbox.uploadFiles([["/tmp/big", new Uint8Array(33 << 20)]]))[0].error,
    /^too_large: /,
  );
});

test("commands are raw, run side by side, and say when they were stopped or refused", async () => {
  assert.deepEqual(await sandbox.execute("printf 'a\\0b' >&2; exit 3"), {
    output: "a\0b",
    exitCode: 3,
    truncated: false,
  });
  const meet = (i) =>
    `mkdir -p /tmp/m/${i}; until [ $(ls /tmp/m | wc -l) = 5 ]; do sleep 0.05; done; echo ${i}`;
  const met = await Promise.all([1, 2, 3, 4, 5].map((i) => sandbox.execute(meet(i))));
  assert.equal(met.map(({ output }) => output).join(""), "1\n2\n3\n4\n5\n");
  const slow = await new KernelBoxSandbox({ sessionId: id, timeout: 0.1 }).execute("sleep 600");
  assert.deepEqual([slow.exitCode, /timed out/.test(slow.output)], [124, true]);
  const refused = await sandbox.execute("echo \0");
  assert.deepEqual([refused.exitCode, /not run.*NUL/.test(refused.output)], [126, true]);
});

test("attach reconnects, and only the creator destroys", async () => {
  const created = await KernelBoxSandbox.create({ sessionOptions: { ttl: 3600 } });
  await created.write("/workspace/a.txt", "here");
  const attached = await KernelBoxSandbox.attach(created.id);
  await attached.close();
  assert.equal((await attached.execute("cat a.txt")).output, "here");
  assert.equal((await client.getSession(created.id)).ttl, 3600);
  await created[Symbol.asyncDispose]();
  await assert.rejects(KernelBoxSandbox.attach(created.id), NotFoundError);
});

test("an idle sandbox is freed, and comes back with its files", async (t) => {
  const idle = new KernelBoxSandbox({ sessionId: newSession(t), sessionOptions: { idleTtl: 1 } });
  await idle.write("/workspace/a.txt", "here");
  await waitUntil(async () => (await client.getSession(idle.id)).status === "hibernated");
  assert.equal((await (await KernelBoxSandbox.attach(idle.id)).execute("cat a.txt")).output, "here");
});

test("a sandbox ends at its ttl, and the model's shell is told, not the file tools", async (t) => {
  const sessionId = newSession(t);
  await client.ensureSession(sessionId, { ttl: 1 });
  await waitUntil(async () => (await client.getSession(sessionId)).status === "expired");
  const next = new KernelBoxSandbox({ sessionId, sessionOptions: { ttl: 3600 } });
  assert.match((await next.read("/etc/passwd", 0, 1)).content, /^\s+1\troot[^\n]*\n$/);
  assert.match((await next.execute("echo hi")).output, /^hi\n\n\[NOTICE: /);
});

test("every file tool leaves a notice pending", async (t) => {
  const { client: stubbed, requests } = await stub(t, answer({ exit_code: 0, output: "" }));
  const quiet = new KernelBoxSandbox({ sessionId: id, client: stubbed });
  for (const method of ["ls", "read", "grep", "glob", "delete"]) await quiet[method]("/a.txt");
  assert.deepEqual(
    requests.map(({ json }) => json.observe),
    Array(6).fill(true),
  );
});

test("an outage throws, so that it is not taken for an empty folder", async (t) => {
  for (const url of [await deadUrl(t), (await stub(t, problem(503, "engine_unavailable"))).url]) {
    const cut = new KernelBoxSandbox({ sessionId: id, client: new Client({ url, retryFor: 0 }) });
    for (const method of ["ls", "readRaw", "write"]) {
      await assert.rejects(cut[method]("/a.txt", ""), { code: /^(unreachable|engine_unavailable)$/ });
    }
  }
});

test("with time travel, its files follow the branch", async (t) => {
  const head = thread(newSession(t));
  const agent = agentOn(new KernelBoxSandbox({ timeTravel: true }), new KernelBoxTool({ timeTravel: true }));
  const say = async (after, name, args) => [
    (await turn(agent, after, name, args)).text,
    (await agent.graph.getState(head)).config,
  ];
  const [, first] = await say(head, "write_file", { file_path: "/workspace/a.txt", content: "one\n" });
  const [, second] = await say(first, "execute", { command: "echo two >> a.txt" });
  const [read] = await say(first, "read_file", { file_path: "/workspace/a.txt" });
  assert.deepEqual([read.includes("one"), read.includes("two")], [true, false]);
  const [printed] = await say(second, PYTHON, { code: "print(open('a.txt').read().split())" });
  assert.match(printed, /\['one', 'two'\]/);
});
