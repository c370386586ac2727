// Random turns, replays, forks and pauses always leave the state that the history implies.
//
// Each cell adds its own word to a variable and to a file, and reports both. The oracle is the graph's
// state, in which each node lists the words that it sent. KERNELBOX_TEST_SEEDS sets how many histories to try.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { AIMessage } from "@langchain/core/messages";
import {
  Annotation,
  Command,
  END,
  interrupt,
  MemorySaver,
  Send,
  START,
  StateGraph,
} from "@langchain/langgraph";
import { ToolNode } from "@langchain/langgraph/prebuilt";
import { KernelBoxTool } from "kernelboxd/langchain";
import { collect, newSession } from "./harness.js";
import { PYTHON, thread } from "./model.js";

const SEEDS = Number(process.env.KERNELBOX_TEST_SEEDS ?? 1);
const OPERATIONS = 12;

const cell = (word) => ({
  code: `words = globals().get("words", []) + ["${word}"]
with open("words", "a") as file: print("${word}", file=file)
del file
print(*words, "|", *open("words").read().split())`,
});

/** The variable and the file hold all the words before, and at most those beside as well. */
function expect(text, before, beside) {
  const [words, lines] = text.replace("STDOUT:\n", "").split(" | ");
  assert.equal(words, lines);
  const [rest, wrong] = [
    words.split(" "),
    `the state is wrong: ${words}, after ${before} and beside ${beside}`,
  ];
  const take = (word) => rest.includes(word) && rest.splice(rest.indexOf(word), 1);
  assert.ok(before.every(take), wrong);
  beside.forEach(take);
  assert.deepEqual(rest, [], wrong);
}

function errandGraph(box) {
  const half = (part) => async (state) => {
    const sent = part === "b" ? state.sent : [];
    expect(await box.invoke(cell(state.word + part)), [...state.before, ...sent], state.beside);
    if (part === "b" && state.pause) interrupt("go on?");
    return { sent: [...sent, state.word + part] };
  };
  const fields = ["word", "pause", "before", "beside", "sent"].map((name) => [name, Annotation()]);
  const [stateSchema, output] = [fields, fields.slice(-1)].map((some) =>
    Annotation.Root(Object.fromEntries(some)),
  );
  return new StateGraph({ stateSchema, output })
    .addSequence({ a: half("a"), b: half("b") })
    .addEdge(START, "a")
    .compile();
}

/** Works through `todo`, whose batches are a kind and the words of cells that run side by side. */
function build(box) {
  const plan = ({ todo: [batch = null, ...todo] }) => ({ batch, todo });
  const route = ({ batch, sent }) => {
    if (!batch) return END;
    const { kind, words } = batch;
    if (kind === "tools" || kind === "plan") return kind;
    const beside = words.flatMap((word) => [`${word}a`, `${word}b`]);
    return words.map(
      (word, i) => new Send("errand", { word, before: sent, beside, pause: kind === "pause" && !i }),
    );
  };
  const tools = async ({ batch: { words }, sent }) => {
    const calls = words.map((word, i) => ({ name: PYTHON, args: cell(word), id: String(i) }));
    const node = new ToolNode([box], { handleToolErrors: false });
    for (const message of await node.invoke([new AIMessage({ content: "", tool_calls: calls })])) {
      expect(message.content, sent, words);
    }
    return { sent: words };
  };
  const sent = Annotation({ reducer: (old, more) => [...old, ...more], default: () => [] });
  return new StateGraph(Annotation.Root({ todo: Annotation(), batch: Annotation(), sent }))
    .addNode({ plan, tools, errand: errandGraph(box) })
    .addEdge(START, "plan")
    .addEdge("tools", "plan")
    .addEdge("errand", "plan")
    .addConditionalEdges("plan", route)
    .compile({ checkpointer: new MemorySaver() });
}

async function playHistory(id, seed, timeTravel) {
  const [graph, config] = [build(new KernelBoxTool({ timeTravel })), thread(id)];
  let [draws, words] = [0, 0];
  const pick = (items) =>
    items[createHash("sha256").update(`${seed} ${draws++}`).digest().readUInt32BE() % items.length];
  const some = (counts, make) => Array.from({ length: pick(counts) }, make);
  const batch = () => ({
    kind: pick(["tools", "tools", "errand", "pause", "pause", "plan"]),
    words: some([1, 1, 2, 3], () => `w${words++}`),
  });
  const todo = () => ({ todo: some([1, 2], batch) });
  const invoke = (input, from) =>
    graph.invoke(input, { ...from, durability: pick(["async", "async", "sync"]) });
  const points = () => collect(graph.getStateHistory(config));

  const anywhere = {
    replay: (point) => invoke(null, point.config),
    branch: (point) => invoke(todo(), point.config),
    fork: async (point) => invoke(null, await graph.updateState(point.config, todo(), "tools")),
  };
  const turn = () => invoke(todo(), config);
  const resume = () => invoke(new Command({ resume: true }), config);

  await turn();
  for (let i = 0; i < OPERATIONS; i++) {
    const all = await points();
    const [head] = all;
    const choices = [turn, ...Object.values(anywhere).map((go) => () => go(pick(all)))];
    if (head.tasks.some(({ interrupts }) => interrupts.length)) {
      choices.push(
        resume,
        resume,
        resume,
        () => anywhere.replay(head),
        () => anywhere.fork(head),
      );
    }
    await pick(choices)();
  }
  // With nothing beside it, a cell sees exactly its history.
  const ends = (await points()).filter(({ next }) => !next.length);
  for (const end of ends.length ? [ends[0], pick(ends)] : []) {
    const state = await invoke({ todo: [{ kind: "tools", words: ["last"] }] }, end.config);
    assert.deepEqual(state.sent, [...end.values.sent, "last"]);
  }
}

for (let seed = 0; seed < SEEDS; seed++) {
  test(`the state is what history ${seed} implies`, (t) => playHistory(newSession(t), seed, true));
}

test("without time travel it is not", async (t) => {
  const wrong = (error) =>
    (error.errors ?? [error]).some(({ message }) => /the state is wrong/.test(message));
  await assert.rejects(playHistory(newSession(t), 0, false), wrong);
});
