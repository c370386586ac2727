// Time travel in real graphs: first against the daemon, then what is sent to it.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { Command, interrupt, MemorySaver } from "@langchain/langgraph";
import { KernelBoxTool } from "kernelboxd/langchain";
import { client, collect, newSession, problem, RAN, stub } from "./harness.js";
import { chain, thread } from "./model.js";

const add = (word) => `s = globals().get('s', '') + '${word}'; print(s)`;
const pause = () => void interrupt("go on?");

async function cell(code, settings) {
  return (await new KernelBoxTool({ timeTravel: true, ...settings }).invoke({ code })).replace(
    "STDOUT:\n",
    "",
  );
}

const runCode = (settings) => async (state) => ({ result: state.code && (await cell(state.code, settings)) });

class Thread {
  constructor(nodes, { id = randomUUID(), saver = new MemorySaver(), ...settings } = {}) {
    Object.assign(this, { id, saver, graph: chain(nodes, saver, settings), config: thread(id) });
  }

  async turn(code, after = this.config) {
    return (await this.graph.invoke({ code }, after)).result;
  }

  async idle(turns) {
    for (let i = 0; i < turns; i++) await this.turn("");
  }

  async resume() {
    return (await this.graph.invoke(new Command({ resume: true }), this.config)).result;
  }

  async head() {
    return (await this.graph.getState(this.config)).config;
  }
}

test("only a change of branch restores, and an upload belongs to the history after it", async (t) => {
  const chat = new Thread([runCode()], { id: newSession(t) });
  const generation = async () => (await client.getSession(chat.id)).generation;
  await chat.turn(add("a"));
  const [first, before] = [await chat.head(), await generation()];
  await client.upload(chat.id, "late", "");
  await chat.idle(50); // more than the first two pages of parents
  assert.deepEqual([await chat.turn(add("b")), await generation()], ["ab", before]);

  const left = await chat.head();
  const listed = (word) => `${add(word)}; import os; print(os.listdir())`;
  assert.equal(await chat.turn(listed("c"), first), "ac\n[]");
  assert.equal(await chat.turn(listed("d"), left), "abd\n['late']");
});

test("interrupts and retries do not run code twice", async (t) => {
  const failures = [new Error("flaky")];
  const node = async (state) => {
    await cell(add("a"));
    pause();
    await cell(add("b"));
    if (failures.length) throw failures.pop();
    return runCode()(state);
  };
  const retryPolicy = { initialInterval: 0, jitter: false, logWarning: false };
  const chat = new Thread([node], { id: newSession(t), retryPolicy });
  await chat.turn(add("c"));
  assert.equal(await chat.resume(), "abc");
  assert.equal((await collect(client.executions(chat.id))).length, 3);
});

test("a replay of a paused fork starts it over", async (t) => {
  const chat = new Thread([chain([runCode(), pause, runCode()])], { id: newSession(t) });
  await chat.turn(add("a"));
  // LangGraph makes a fork for the first, and reuses it for the second.
  for (const _ of [1, 2]) await chat.graph.invoke(null, await chat.head());
  assert.equal(await chat.resume(), "aa");
});

test("a linear turn reads and sends little, however long the thread", async (t) => {
  const { client: stubbed, requests } = await stub(t, RAN);
  const chat = new Thread([runCode({ client: stubbed })]);
  await chat.idle(30);
  for (const most of [15, 3]) {
    const loads = t.mock.method(chat.saver, "getTuple");
    await chat.turn("1", { ...chat.config, durability: "sync" });
    const byId = loads.mock.calls.filter((call) => call.arguments[0].configurable.checkpoint_id);
    assert.ok(byId.length > 0 && byId.length <= most, `${byId.length} checkpoints were read`);
    assert.equal(requests.at(-1).json.step.parents.length, 8);
    loads.mock.restore();
  }
});

test("older parents go in pages that fit a URL", async (t) => {
  const more = problem(409, "more_ancestors_needed");
  const { client: stubbed, requests } = await stub(t, more, more, RAN);
  const chat = new Thread([runCode({ client: stubbed })]);
  await chat.idle(50);
  await chat.turn("1");
  const steps = requests.map(({ json }) => json.step);
  assert.deepEqual(
    steps.map((step) => step.more),
    [true, true, false],
  );
  assert.equal(new Set(steps.flatMap(({ parents }) => parents.map(({ id }) => id))).size, 2 * 50 + 1);
  for (const step of steps) assert.ok(encodeURIComponent(JSON.stringify(step)).length < 7000);
});

test("a checkpoint that is not saved yet is awaited", async (t) => {
  const { client: stubbed, requests } = await stub(t, RAN);
  let missed;
  const asked = new Promise((resolve) => {
    missed = resolve;
  });
  class SlowSaver extends MemorySaver {
    async getTuple(config) {
      const saved = await super.getTuple(config);
      if (!saved && config.configurable.checkpoint_id) missed();
      return saved;
    }
    async put(...args) {
      await asked;
      return super.put(...args);
    }
  }
  await new Thread([runCode({ client: stubbed })], { saver: new SlowSaver() }).turn("1");
  assert.deepEqual(
    requests[0].json.step.parents.map(({ input }) => input),
    [true],
  );
});

test("the wait for a checkpoint is bounded", async (t) => {
  const chat = new Thread([runCode({ client: (await stub(t, RAN)).client })]);
  t.mock.method(chat.saver, "put", async (config) => config);
  let clock = performance.now();
  t.mock.method(performance, "now", () => {
    clock += 10_000;
    return clock;
  });
  await assert.rejects(chat.turn("1"), { code: "history_unavailable", message: /did not save/ });
});

test("a pruned history is not taken for a new thread", async (t) => {
  const { client: stubbed, requests } = await stub(t, problem(409, "more_ancestors_needed"));
  const chat = new Thread([runCode({ client: stubbed })]);
  await chat.idle(1);
  const saved = chat.saver.storage[chat.id][""];
  delete saved[Object.keys(saved).sort()[0]];
  await assert.rejects(chat.turn("1"), { code: "history_unavailable" });
  assert.deepEqual(
    requests.map(({ json }) => json.step.more),
    [true],
  );
});

test("what cannot work is refused", async (t) => {
  const { client: stubbed, requests } = await stub(t, RAN);
  const node = runCode({ client: stubbed });
  const refused = (message) => ({ code: "time_travel_unsupported", message });
  for (const nodes of [[node], [chain([node])]]) {
    for (const unsaved of [{ durability: "exit" }, { checkpointDuring: false }]) {
      const chat = new Thread(nodes);
      await assert.rejects(chat.turn("1", { ...chat.config, ...unsaved }), refused(/not "exit"/));
    }
  }
  await assert.rejects(chain([node]).invoke({ code: "1" }, thread("t")), refused(/needs a checkpointer/));
  const box = new KernelBoxTool({ client: stubbed, timeTravel: true });
  const otherRelease = { configurable: { checkpoint_map: { "": "id" } } };
  await assert.rejects(box.invoke({ code: "1" }, otherRelease), refused(/release of LangGraph/));
  assert.equal(requests.length, 0);
});

test("the middle of a subgraph with its own memory is refused", async (t) => {
  const node = runCode({ client: (await stub(t, RAN)).client });
  const chat = new Thread([chain([node, (state) => node(state).then(pause)], true)]);
  await chat.turn("1");
  const outside = await chat.head();
  const inside = (await chat.graph.getState(chat.config, { subgraphs: true })).tasks[0].state.config;
  await chat.resume();
  await assert.rejects(chat.graph.invoke(null, inside), /inside a subgraph/);
  await chat.graph.invoke(null, outside);
});

test("a subgraph that saves nothing, and a call outside a graph, work", async (t) => {
  const { client: stubbed, requests } = await stub(t, RAN);
  await new Thread([chain([runCode({ client: stubbed })], false)]).turn("1");
  await cell("1", { client: stubbed });
  assert.deepEqual(
    requests.map(({ json }) => "step" in json),
    [true, false],
  );
});
