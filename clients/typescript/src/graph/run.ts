// What a call knows of the LangChain run that makes it.

import { ensureConfig, type RunnableConfig } from "@langchain/core/runnables";
import type { SessionId } from "../options.js";
import { sessionText } from "../wire.js";

/** With the fields that LangGraph adds. */
export interface RunConfig extends RunnableConfig {
  executionInfo?: { nodeAttempt?: number };
  durability?: string;
  checkpointDuring?: boolean;
}

export function threadOf(config: RunnableConfig | undefined): string | undefined {
  const id = config?.configurable?.thread_id ?? "";
  return id === "" ? undefined : sessionText(id);
}

/** Gives the config of the run in progress. One that names no thread stays in the thread around it. */
export function currentRun(config?: RunnableConfig): RunConfig {
  const run = ensureConfig(config);
  if (threadOf(run) !== undefined) return run;
  return { ...run, configurable: { ...ensureConfig().configurable, ...withoutThread(run) } };
}

function withoutThread({ configurable: { thread_id: _, ...rest } = {} }: RunnableConfig): object {
  return rest;
}

/**
 * Gives the run's thread id as a session id. Throws if there is neither a thread id nor a `fallback`:
 * a built-in one would put strangers in one sandbox.
 */
export function getSessionIdFromConfig(config: RunnableConfig | undefined, fallback?: SessionId): string {
  const id = threadOf(config) ?? fallback;
  if (id === undefined)
    throw new TypeError("The run has no thread id. Pass { configurable: { thread_id } }.");
  return sessionText(id);
}
