// A LangChain tool that runs code in the thread's sandbox. Needs @langchain/core.

import { randomUUID } from "node:crypto";
import { type ContentBlock, ToolMessage } from "@langchain/core/messages";
import type { RunnableConfig } from "@langchain/core/runnables";
import {
  StructuredTool,
  type StructuredToolCallInput,
  type ToolParams,
  type ToolReturnType,
  type ToolRunnableConfig,
} from "@langchain/core/tools";
import type { JSONSchema } from "@langchain/core/utils/json_schema";
import { Client } from "./client.js";
import { blamesArguments, KernelBoxError, OverloadedError, refuseUnknown } from "./errors.js";
import { parseArguments, SCHEMA, type ToolArguments } from "./graph/arguments.js";
import { withImages } from "./graph/blocks.js";
import { rerunKey } from "./graph/rerun.js";
import { currentRun, getSessionIdFromConfig } from "./graph/run.js";
import { fromStep } from "./graph/travel.js";
import type { SessionId, SessionOptions, Step } from "./options.js";
import { sessionText } from "./wire.js";

export { getSessionIdFromConfig, type ToolArguments };

export interface KernelBoxToolOptions extends Pick<ToolParams, "callbacks" | "tags" | "metadata"> {
  /** By default each call uses its run's thread id, and with none a session private to this tool. */
  sessionId?: SessionId;
  /** The profile, environment, labels and lifetimes of the sessions that it creates. */
  sessionOptions?: SessionOptions;
  client?: Client;
  /** Gives plots to the model as image blocks. */
  images?: boolean;
  /** The budget of each result; by default the daemon's. */
  maxOutputChars?: number;
  /** When the graph replays or branches, puts variables and files back to that point first. */
  timeTravel?: boolean;
  /** With false, bad arguments and an overloaded daemon throw in place of telling the model. */
  handleErrors?: boolean;
  name?: string;
  description?: string;
}

type Content = string | ContentBlock.Standard[];

const DESCRIPTION =
  "Run Python (or bash) in this conversation's sandbox. As in a notebook, variables, " +
  "imports and files persist between calls, and you get back what is printed, the last " +
  "expression's value and any error. Long output is cut, so print summaries. " +
  "The working directory is /workspace.";

/**
 * Runs a model's Python or bash in a sandbox that lasts as long as the conversation.
 *
 * It is free to make, so a node may make a new one each time. Bad arguments and an overloaded daemon
 * go to the model as an error message. Other failures throw `KernelBoxError`.
 */
export class KernelBoxTool extends StructuredTool<JSONSchema, ToolArguments, ToolArguments, Content> {
  name: string;
  description: string;
  schema: JSONSchema = SCHEMA;
  /** The one that was given, or else the random one that calls with no thread id use. */
  readonly sessionId: string;

  readonly #client: Client;
  readonly #options: KernelBoxToolOptions;

  constructor(options: KernelBoxToolOptions = {}) {
    if (typeof options !== "object") throw new TypeError("KernelBoxTool takes options, as in { sessionId }.");
    const { name, description, callbacks, tags, metadata, ...own } = options;
    const { sessionId, sessionOptions, client, images, maxOutputChars, timeTravel, handleErrors, ...rest } =
      own;
    refuseUnknown("KernelBoxTool", rest);
    super({ callbacks, tags, metadata }); // no more, since LangChain may trace what it is given
    this.name = name ?? "python_repl_stateful";
    this.description = description ?? DESCRIPTION;
    this.sessionId = sessionText(sessionId ?? randomUUID());
    this.#client = client ?? new Client();
    this.#options = own;
  }

  /** Removes the session that a call with this config, or made from here, would use. */
  async destroy(config?: RunnableConfig): Promise<void> {
    await this.#client.deleteSession(this.#session(currentRun(config)));
  }

  /** LangChain checks arguments against the schema here, so they are tidied first. */
  override async call<
    Input extends StructuredToolCallInput<JSONSchema, ToolArguments>,
    Config extends ToolRunnableConfig | undefined,
  >(input: Input, config?: Config, tags?: string[]): Promise<ToolReturnType<Input, Config, Content>> {
    try {
      return (await super.call(parseArguments(input), config, tags)) as ToolReturnType<
        Input,
        Config,
        Content
      >;
    } catch (error) {
      const content = this.#options.handleErrors === false ? undefined : forTheModel(error);
      if (!content) throw error;
      return this.#failure(content, config) as ToolReturnType<Input, Config, Content>;
    }
  }

  protected async _call(
    args: ToolArguments,
    _manager: unknown,
    config?: ToolRunnableConfig,
  ): Promise<Content> {
    const { code, language, timeout } = args;
    const { sessionOptions, maxOutputChars, timeTravel, images } = this.#options;
    const run = currentRun(config);
    const id = this.#session(run);
    const idempotencyKey = rerunKey(run, id, config?.toolCall?.id, code, language, timeout);
    const options = { language, timeout, maxOutputChars, sessionOptions, idempotencyKey, signal: run.signal };
    const execute = (step?: Step) => this.#client.execute(id, code, { ...options, step });
    const reply = await (timeTravel ? fromStep(run, execute) : execute());
    return images ? withImages(reply) : reply.text;
  }

  #session(run: RunnableConfig): string {
    return (this.#options.sessionId ?? null) === null
      ? getSessionIdFromConfig(run, this.sessionId)
      : this.sessionId;
  }

  #failure(content: string, config: ToolRunnableConfig | undefined): ToolMessage | string {
    const id = config?.toolCall?.id;
    return id ? new ToolMessage({ content, status: "error", name: this.name, tool_call_id: id }) : content;
  }
}

function forTheModel(error: unknown): string | undefined {
  if (error instanceof OverloadedError) return `ERROR: The sandbox is unavailable for now. ${error.detail}`;
  if (error instanceof KernelBoxError && blamesArguments(error)) {
    return `ERROR: The code was not run. ${error.detail}`;
  }
  return undefined;
}
