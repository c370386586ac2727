// Idempotency keys that are the same when LangGraph runs a node again, and differ otherwise.
//
// This reads a name that is private to LangGraph. Without it there is no key, and the code runs:
// running a cell twice is better than wrongly skipping one.

import { createHash } from "node:crypto";
import type { RunConfig } from "./run.js";

/** By the task's scratchpad, which is new on a resume and the same on a retry. */
const seen = new WeakMap<object, Map<string, number>>();

/** Names a call by its task, its arguments, and how many like it this run of the node has made. */
export function rerunKey(config: RunConfig, ...call: unknown[]): string | undefined {
  const { checkpoint_ns: task, __pregel_scratchpad: scratchpad } = config.configurable ?? {};
  if (!task || typeof scratchpad !== "object" || !scratchpad) return undefined;
  // Another tool hides the attempt from the calls that it makes. Those are counted apart, and on
  // through a retry.
  const attempt = config.executionInfo?.nodeAttempt;
  const digest = createHash("sha256")
    .update(JSON.stringify([task, attempt === undefined, ...call]))
    .digest("hex");
  const counts = seen.get(scratchpad) ?? new Map<string, number>();
  const count = (counts.get(`${attempt} ${digest}`) ?? 0) + 1;
  seen.set(scratchpad, counts.set(`${attempt} ${digest}`, count));
  return `${digest}-${count}`;
}
