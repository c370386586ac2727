// Tells the daemon where in a LangGraph thread's history a call stands.
//
// A step is the top-level checkpoint that the call's node runs from. The daemon moves the session to
// the state left by the nearest of the step's parents that it knows. This reads names that are
// private to LangGraph, and refuses the call without them.

import { randomUUID } from "node:crypto";
import { KernelBoxError } from "../errors.js";
import type { Step } from "../options.js";
import { History, type Parent } from "./history.js";
import type { RunConfig } from "./run.js";

/** Enough parents to reach from one turn's tools to the last turn's. */
const FIRST_PAGE = 8;
/** As many as keep a URL under the 8 KiB that proxies allow. */
const LATER_PAGE = 64;
const MAX_PAGES = 313;

const replayNames = new WeakMap<object, string>();

/** Makes a call with its step, and again with older parents until the daemon knows one. */
export async function fromStep<T>(config: RunConfig, call: (step?: Step) => Promise<T>): Promise<T> {
  if (!config.configurable?.checkpoint_map) return call(); // outside a graph
  for await (const step of steps(config)) {
    try {
      return await call(step);
    } catch (error) {
      if (!(error instanceof KernelBoxError && error.code === "more_ancestors_needed")) throw error;
    }
  }
  throw new KernelBoxError(
    "history_unavailable",
    "The thread's checkpoints do not lead back to the last step that used the sandbox, so its " +
      "state cannot be placed. Time travel needs a checkpointer that keeps them all.",
  );
}

/** Yields the step with its nearest parents, then with each page of older ones. */
async function* steps(config: RunConfig): AsyncGenerator<Step> {
  const { history, id, replay } = await placeOf(config);
  const older = history.parents(id);
  let parents: Parent[] = [];
  for (let page = 0; page < MAX_PAGES && !history.hasGap; page++) {
    for (let room = page ? LATER_PAGE : FIRST_PAGE; room > 0; room--) {
      const { done, value } = await older.next();
      if (done) break;
      parents.push(value);
    }
    yield { id, replay, parents, more: !history.reachedRoot };
    // The daemon knows none of these, but needs two to place what was uploaded between turns.
    const inputs = parents.slice(1).filter(({ input }) => input);
    parents = [...parents.slice(0, 1), ...inputs.slice(-1)];
  }
}

async function placeOf(config: RunConfig): Promise<{ history: History; id: string; replay?: string }> {
  const { configurable = {}, signal } = config;
  const { checkpoint_map: checkpoints, __pregel_checkpointer: saver } = configurable;
  if (!checkpoints[""] || !("__pregel_replay_state" in configurable)) {
    throw unsupported("does not work with this release of LangGraph.js. Use 1.7.");
  }
  if (!saver) throw unsupported("needs a checkpointer. Compile the graph with one.");
  if (
    (config.durability ?? configurable.__pregel_durability) === "exit" ||
    config.checkpointDuring === false
  ) {
    throw unsupported('needs every step saved. Use durability "async" or "sync", not "exit".');
  }
  const history = new History(saver, configurable.thread_id, signal);
  for (const [namespace, checkpoint] of Object.entries<string>(checkpoints)) {
    const hasOwnMemory = namespace !== "" && !namespace.includes(":"); // compiled with checkpointer: true
    if (hasOwnMemory && (await history.wasEnteredMidway(namespace, checkpoint))) {
      throw unsupported("cannot go to a point inside a subgraph. Replay the step that runs it.");
    }
  }
  return { history, id: checkpoints[""], replay: nameOf(configurable.__pregel_replay_state) };
}

function nameOf(replay: object | undefined): string | undefined {
  if (replay && !replayNames.has(replay)) replayNames.set(replay, randomUUID());
  return replay && replayNames.get(replay);
}

function unsupported(why: string): KernelBoxError {
  return new KernelBoxError("time_travel_unsupported", `timeTravel ${why}`);
}
