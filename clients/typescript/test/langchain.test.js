import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, test } from "node:test";
import { tool } from "@langchain/core/tools";
import { convertToOpenAITool } from "@langchain/core/utils/function_calling";
import { Command, interrupt, MemorySaver, MessagesAnnotation, START, StateGraph } from "@langchain/langgraph";
import { ToolNode, toolsCondition } from "@langchain/langgraph/prebuilt";
import { Client, OverloadedError } from "kernelboxd";
import { getSessionIdFromConfig, KernelBoxTool } from "kernelboxd/langchain";
import { createAgent } from "langchain";
import { ROOT } from "./daemon.js";
import { answer, client, collect, deadUrl, heldCell, newSession, problem, RAN, stub } from "./harness.js";
import { chain, PYTHON, ScriptedModel, thread, turn } from "./model.js";

const id = "langchain";
const COUNT = { code: "n += 1; n" };
const returned = (value) => `RETURN VALUE:\n${value}`;
const toolCall = (args) => ({ type: "tool_call", id: "c", name: PYTHON, args });
const count = async () => Number((await client.execute(id, "n")).result);

beforeEach(() => client.execute(id, "n = 0"));

function graphWith(box, model = new ScriptedModel()) {
  return new StateGraph(MessagesAnnotation)
    .addNode("model", async ({ messages }) => ({ messages: [await model.invoke(messages)] }))
    .addNode("tools", new ToolNode([box], { handleToolErrors: false }))
    .addEdge(START, "model")
    .addConditionalEdges("model", toolsCondition)
    .addEdge("tools", "model")
    .compile({ checkpointer: new MemorySaver() });
}

test("a graph keeps each thread's state over three turns", async (t) => {
  const [graph, other] = [graphWith(new KernelBoxTool()), newSession(t, 7)];
  const say = async (to, code) => (await turn(graph, thread(to), PYTHON, { code })).content;
  await say(id, "rows = [1, 2]; open('note', 'w').write('kept')");
  await say(id, "rows.append(39)");
  assert.match(await say(String(other), "rows"), /NameError/);
  assert.equal(await say(id, "sum(rows), open('note').read()"), returned("(42, 'kept')"));
});

test("a call id that a provider reuses runs in each turn", async () => {
  const model = new ScriptedModel({ callId: "call_0" });
  const agent = createAgent({ model, tools: [new KernelBoxTool()], checkpointer: new MemorySaver() });
  for (const n of [1, 2, 3])
    assert.equal((await turn(agent, thread(id), PYTHON, COUNT)).content, returned(n));
});

test("a node that runs again after an interrupt or a retry gets its stored replies", async () => {
  const failures = [new Error("flaky")];
  const node = async () => {
    const results = [await new KernelBoxTool().invoke(COUNT), await new KernelBoxTool().invoke(COUNT)];
    interrupt("go on?");
    results.push(await new KernelBoxTool().invoke(COUNT));
    if (failures.length) throw failures.pop();
    return { result: results.join() };
  };
  const retryPolicy = { initialInterval: 0, jitter: false, logWarning: false };
  const graph = chain([node], new MemorySaver(), { retryPolicy });
  await graph.invoke({ code: "" }, thread(id));
  const { result } = await graph.invoke(new Command({ resume: true }), thread(id));
  assert.deepEqual([result, await count(), failures], [[1, 2, 3].map(returned).join(), 3, []]);
});

test("so does a tool that wraps it, and a subgraph", async () => {
  const wrapper = tool(() => new KernelBoxTool().invoke(COUNT), { name: "wrapper" });
  const node = async () => {
    await new KernelBoxTool().invoke(COUNT);
    await wrapper.invoke("");
    interrupt("go on?");
  };
  const graph = chain([chain([node])], new MemorySaver());
  await graph.invoke({ code: "" }, thread(id));
  await graph.invoke(new Command({ resume: true }), thread(id));
  assert.equal(await count(), 2);
});

test("a call inside another tool runs again on a retry", async () => {
  const [wrapper, failures] = [
    tool(() => new KernelBoxTool().invoke(COUNT), { name: "wrapper" }),
    [new Error("flaky")],
  ];
  const node = async () => {
    await wrapper.invoke("");
    if (failures.length) throw failures.pop();
  };
  const retryPolicy = { initialInterval: 0, jitter: false, logWarning: false };
  await chain([node], new MemorySaver(), { retryPolicy }).invoke({ code: "" }, thread(id));
  assert.equal(await count(), 2);
});

test("identical calls run outside a graph, without a checkpointer, side by side and in a replay", async () => {
  const box = new KernelBoxTool();
  for (const _ of [1, 2]) await box.invoke(toolCall(COUNT), thread(id));
  const twice = async () => void (await Promise.all([box.invoke(COUNT), box.invoke(COUNT)]));
  for (const _ of [1, 2]) await chain([twice]).invoke({ code: "" }, thread(id));
  assert.equal(await count(), 6);
  const graph = chain([twice], new MemorySaver());
  await graph.invoke({ code: "" }, thread(id));
  await graph.invoke(null, (await collect(graph.getStateHistory(thread(id))))[1].config);
  assert.equal(await count(), 10);
});

test("cancelling the run stops its cell", async () => {
  const [cell, controller] = [heldCell(id), new AbortController()];
  const run = turn(graphWith(new KernelBoxTool()), { ...thread(id), signal: controller.signal }, PYTHON, {
    code: cell.code,
  });
  await cell.started();
  controller.abort();
  await assert.rejects(run, /abort/i);
  await count();
  assert.equal((await collect(client.executions(id))).at(-2).status, "interrupted");
});

test("the session is the one given, else the thread's, else the tool's own", async (t) => {
  const { client: stubbed, requests } = await stub(t, RAN);
  const [box, fixed] = [
    new KernelBoxTool({ client: stubbed }),
    new KernelBoxTool({ client: stubbed, sessionId: 0 }),
  ];
  await fixed.invoke(COUNT, thread("t"));
  await box.invoke(COUNT, thread(0));
  await box.invoke(COUNT);
  await chain([async () => void (await box.invoke(COUNT, { configurable: { other: 1 } }))]).invoke(
    { code: "" },
    thread("t"),
  );
  await box.destroy(thread("u"));
  assert.deepEqual(
    requests.map(({ url }) => url.split("/")[4]),
    ["0", "0", box.sessionId, "t", "u"],
  );
  assert.notEqual(box.sessionId, new KernelBoxTool().sessionId);

  assert.throws(() => new KernelBoxTool({ session_id: "t" }), /no option "session_id"/);
  assert.throws(() => new KernelBoxTool("t"), /takes options/);
  assert.throws(() => getSessionIdFromConfig({}), /no thread id/);
  assert.deepEqual(
    [getSessionIdFromConfig(thread(""), "d"), getSessionIdFromConfig(thread(1), "d")],
    ["d", "1"],
  );
});

test("it creates sessions with its options, traces no secret, and destroys them", async () => {
  const traced = [];
  const callbacks = [
    { awaitHandlers: true, handleToolStart: (...args) => traced.push(JSON.stringify(args)) },
  ];
  const box = new KernelBoxTool({
    sessionOptions: { env: { TOKEN: "secret" } },
    maxOutputChars: 400,
    callbacks,
  });
  const result = await box.invoke({ code: "echo $TOKEN; seq 1000", language: "bash" });
  assert.match(result, /^STDOUT:\nsecret\n.*truncated/s);
  assert.deepEqual(
    traced.map((entry) => entry.includes("secret")),
    [false],
  );
  await box.destroy();
  await assert.rejects(client.getSession(box.sessionId), { code: "session_not_found" });
});

test("the model sees what the Python tool shows it", () => {
  const { name, description, parameters } = convertToOpenAITool(new KernelBoxTool()).function;
  const python = readFileSync(join(ROOT, "clients/python/src/kernelboxd/langchain.py"), "utf8").replace(
    /"\s+"/g,
    "",
  );
  const { code, timeout } = parameters.properties;
  for (const words of [name, description, code.description, timeout.description])
    assert.ok(python.includes(`"${words}"`), words);
  assert.deepEqual(
    [Object.keys(parameters.properties), parameters.required],
    [["code", "language", "timeout"], ["code"]],
  );
});

test("loose arguments are understood, and bad ones go back to the model", async () => {
  const box = new KernelBoxTool({ sessionId: id });
  assert.equal(await box.invoke({ code: "echo a", language: "Shell", timeout: "60" }), "STDOUT:\na");
  assert.equal(await box.invoke({ code: "1", language: null, timeout: null, extra: 1 }), returned(1));
  assert.equal((await box.invoke(toolCall({ code: "1/0" }))).status, "success");
  const bad = [
    ["code", {}],
    ["language", { code: "1", language: "r" }],
    ["timeout", { code: "1", timeout: "soon" }],
    ["timeout", { code: "1", timeout: 1e7 }],
    ["code", { code: "#".repeat(2 << 20) }],
  ];
  for (const [name, args] of bad) {
    const message = await box.invoke(toolCall(args));
    assert.deepEqual([message.status, message.tool_call_id], ["error", "c"]);
    assert.match(message.content, new RegExp(`^ERROR: The code was not run. .*${name}`));
  }
});

test("overload goes to the model, and a daemon that is down throws", async (t) => {
  const busy = new Client({ url: (await stub(t, problem(503, "at_capacity"))).url, retryFor: 0 });
  const message = await turn(graphWith(new KernelBoxTool({ client: busy })), thread(id), PYTHON, COUNT);
  assert.deepEqual(
    [message.status, message.content],
    ["error", "ERROR: The sandbox is unavailable for now. about at_capacity"],
  );
  await assert.rejects(
    new KernelBoxTool({ client: busy, handleErrors: false }).invoke(COUNT),
    OverloadedError,
  );
  const down = new KernelBoxTool({ client: new Client({ url: await deadUrl(t) }) });
  await assert.rejects(turn(graphWith(down), thread(id), PYTHON, COUNT), /kernelboxd serve/);
  const forgiving = createAgent({ model: new ScriptedModel(), tools: [down] });
  assert.match((await turn(forgiving, thread(id), PYTHON, COUNT)).text, /kernelboxd serve/);
});

test("a plot reaches the model as an image block, if asked for", async () => {
  const plot = { code: "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()", timeout: 600 };
  const { content } = await turn(graphWith(new KernelBoxTool({ images: true })), thread(id), PYTHON, plot);
  assert.deepEqual(
    content.map(({ type, mimeType }) => mimeType ?? type),
    ["text", "image/png"],
  );
  assert.equal(Buffer.from(content[1].data, "base64").toString("latin1", 1, 4), "PNG");
  assert.match(await new KernelBoxTool().invoke(plot, thread(id)), /^DISPLAY:\nimage\/png/);
});

test("images that a provider would refuse are left out, and counted", async (t) => {
  const png = "iVBORw0KGgo=";
  const images = [{}, "bm90IGEgcG5n", png.slice(0, -1) + "A".repeat(5e6), ...Array(9).fill(png)];
  const displays = images.map((image) => ({ data: { "image/png": image } }));
  const { client: stubbed } = await stub(t, answer({ status: "ok", text: "t", displays }));
  const [first, ...blocks] = await new KernelBoxTool({ client: stubbed, images: true }).invoke(COUNT);
  assert.match(first.text, /4 of 12 images not shown/);
  assert.deepEqual(blocks, Array(8).fill({ type: "image", mimeType: "image/png", data: png }));
});
