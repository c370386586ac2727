// A thread's checkpoints, read from its checkpointer as they are needed.

import type { RunnableConfig } from "@langchain/core/runnables";
import { KernelBoxError } from "../errors.js";
import { pause } from "../transport.js";

const SAVE_TIMEOUT = 30;
const MAX_LINKS = 20_000;

interface Checkpointer {
  getTuple(
    config: RunnableConfig,
  ): Promise<{ parentConfig?: RunnableConfig; metadata?: { source?: string } } | undefined>;
}

interface Link {
  parent: string | undefined;
  /** input, loop, update or fork. */
  source: string | undefined;
}

export interface Parent {
  id: string;
  input?: true;
}

/** A checkpoint never changes, and loading one means decoding all of its messages. Oldest use first. */
const links = new Map<string, Link>();

export class History {
  reachedRoot = false;
  hasGap = false;

  constructor(
    readonly saver: Checkpointer,
    readonly threadId: unknown,
    readonly signal: AbortSignal | undefined,
  ) {}

  /** Yields the ancestors whose nodes ran on the way to a checkpoint, nearest first. */
  async *parents(checkpoint: string): AsyncGenerator<Parent, void> {
    let child = await this.#awaitLink("", checkpoint);
    while (child.parent) {
      const link = await this.#link("", child.parent);
      // Any other kind of child sets its parent's nodes aside.
      if (child.source === "loop")
        yield link?.source === "input" ? { id: child.parent, input: true } : { id: child.parent };
      if (!link) break;
      child = link;
    }
    this.hasGap = Boolean(child.parent) || child.source === "loop";
    this.reachedRoot = !this.hasGap;
  }

  /** Whether a subgraph was replayed from its middle, where no state was saved. */
  async wasEnteredMidway(namespace: string, checkpoint: string): Promise<boolean> {
    let link: Link | undefined = await this.#awaitLink(namespace, checkpoint);
    while (link?.parent && link.source !== "input") {
      if (link.source === "fork") return true;
      link = await this.#link(namespace, link.parent);
    }
    return false;
  }

  /** LangGraph saves a checkpoint while its nodes run, and only after those before it. */
  async #awaitLink(namespace: string, checkpoint: string): Promise<Link> {
    const deadline = performance.now() + SAVE_TIMEOUT * 1000;
    for (let seconds = 0.002; performance.now() < deadline; seconds = Math.min(2 * seconds, 0.25)) {
      const link = await this.#link(namespace, checkpoint);
      if (link) return link;
      await pause(seconds, this.signal);
    }
    throw new KernelBoxError(
      "history_unavailable",
      `The graph did not save its checkpoint in ${SAVE_TIMEOUT} s. Its checkpointer is failing, ` +
        'or it runs with durability "exit".',
    );
  }

  async #link(namespace: string, checkpoint: string): Promise<Link | undefined> {
    const key = JSON.stringify([String(this.threadId), namespace, checkpoint]);
    const link = links.get(key) ?? (await this.#load(namespace, checkpoint));
    links.delete(key);
    if (link) links.set(key, link);
    const [oldest] = links.keys();
    if (oldest && links.size > MAX_LINKS) links.delete(oldest);
    return link;
  }

  async #load(namespace: string, checkpoint: string): Promise<Link | undefined> {
    const configurable = { thread_id: this.threadId, checkpoint_ns: namespace, checkpoint_id: checkpoint };
    const saved = await this.saver.getTuple({ configurable });
    return (
      saved && { parent: saved.parentConfig?.configurable?.checkpoint_id, source: saved.metadata?.source }
    );
  }
}
