import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";
import { Annotation, START, StateGraph } from "@langchain/langgraph";

/** Makes the tool call that the user's message spells out in JSON, or else `usual`, and then ends its turn. */
export class ScriptedModel extends BaseChatModel {
  #calls = 0;

  constructor({ callId, usual } = {}) {
    super({});
    Object.assign(this, { callId, usual });
  }

  _llmType() {
    return "scripted";
  }

  bindTools() {
    return this;
  }

  async _generate(messages) {
    const last = messages.at(-1);
    if (last.type !== "human") return { generations: [{ text: "", message: new AIMessage("Done.") }] };
    const call = { ...(this.usual ?? JSON.parse(last.text)), id: this.callId ?? `call-${++this.#calls}` };
    return { generations: [{ text: "", message: new AIMessage({ content: "", tool_calls: [call] }) }] };
  }
}

export const PYTHON = "python_repl_stateful";
export const thread = (id) => ({ configurable: { thread_id: id } });

/** Runs one turn with one tool call, and gives the tool's message. */
export async function turn(agent, config, name, args) {
  const { messages } = await agent.invoke(
    { messages: [{ role: "user", content: JSON.stringify({ name, args }) }] },
    config,
  );
  return messages.at(-2);
}

/** A graph that runs these nodes in order, on the state `{ code, result }`. */
export function chain(nodes, checkpointer, settings) {
  const graph = new StateGraph(Annotation.Root({ code: Annotation(), result: Annotation() }));
  for (const [i, node] of nodes.entries())
    graph.addNode(`n${i}`, node, settings).addEdge(i ? `n${i - 1}` : START, `n${i}`);
  return graph.compile({ checkpointer });
}
