// The tool's arguments: what the model is shown, and what is accepted from it.

import type { JSONSchema } from "@langchain/core/utils/json_schema";
import { KernelBoxError } from "../errors.js";

export interface ToolArguments {
  code: string;
  language?: "python" | "bash";
  /** In seconds. */
  timeout?: number;
}

export const SCHEMA: JSONSchema = {
  type: "object",
  properties: {
    code: { type: "string", description: "The code to run." },
    language: { type: "string", enum: ["python", "bash"], default: "python" },
    timeout: { type: "number", minimum: 0, description: "Seconds to allow, for slow code." },
  },
  required: ["code"],
};

const LANGUAGES = new Map<string, ToolArguments["language"]>([
  ["python", "python"],
  ["py", "python"],
  ["bash", "bash"],
  ["sh", "bash"],
  ["shell", "bash"],
]);

/** Models send nulls, quoted numbers and other spellings, whose meaning is plain. */
export function parseArguments(input: unknown): ToolArguments {
  const given = (typeof input === "string" ? { code: input } : (input ?? {})) as Record<string, unknown>;
  const { code } = given;
  const language = LANGUAGES.get(String(given.language || "python").toLowerCase());
  const timeout = typeof given.timeout === "string" ? Number(given.timeout) : (given.timeout ?? 0);
  if (typeof code !== "string") throw invalid("code: give the code to run, as a string.");
  if (!language) throw invalid('language: give "python" or "bash".');
  if (typeof timeout !== "number" || !Number.isFinite(timeout) || timeout < 0) {
    throw invalid("timeout: give a number of seconds, 0 or more.");
  }
  return timeout ? { code, language, timeout } : { code, language };
}

function invalid(detail: string): KernelBoxError {
  return new KernelBoxError("invalid_request", detail);
}
