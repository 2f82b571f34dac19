// Calls to the server. URLs are relative, so the page works under a proxy's prefix. A failure throws an Error whose
// message is for the user, and which has the `status` if there was one.

import { askForKey, keyHeaders } from "./key.js";

function describe(error) {
  const message = String(error.message ?? error);
  if (error.type !== "exceed_context_size_error") return `The server says: ${message}`;
  return `This chat is too long: ${message}. Delete some messages, or start the server with a larger -c.`;
}

async function failure(response) {
  const body = await response.json().catch(() => null);
  const message = body?.error ? describe(body.error) : `The server answered with status ${response.status}.`;
  return Object.assign(new Error(message), { status: response.status });
}

async function request(path, options = {}) {
  for (;;) {
    const headers = { ...options.headers, ...keyHeaders() };
    const response = await fetch(path, { ...options, headers }).catch(() => {
      throw new Error("The server cannot be reached. Is it still running?");
    });
    if (response.ok) return response;
    if (response.status !== 401) throw await failure(response);
    if (!(await askForKey())) throw new Error("This server needs an API key.");
  }
}

function parse(text) {
  try {
    return JSON.parse(text) ?? {};
  } catch {
    throw new Error("The server sent something that is not JSON.");
  }
}

const get = async (path) => parse(await (await request(path)).text());

export async function fetchModelNames() {
  const { data } = await get("v1/models");
  return Array.isArray(data) ? data.map((model) => String(model.id)) : [];
}

/** The samplers' defaults and what the named model, or the only one, can do. Never loads a model. */
export async function fetchProperties(model) {
  const query = model ? `?model=${encodeURIComponent(model)}&autoload=false` : "";
  const { default_generation_settings: settings, endpoint_experts, modalities } = await get(`props${query}`);
  return {
    defaults: settings?.params ?? {},
    contextSize: settings?.n_ctx ?? 0,
    hasTiers: endpoint_experts === true,
    sees: modalities?.vision === true,
  };
}

/** The tiers and the map of experts, as docs/server.md has them. */
export const fetchExperts = (model) => get(model ? `experts?model=${encodeURIComponent(model)}` : "experts");

/** A broken connection just ends the lines. */
async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  try {
    for (;;) {
      const { value } = await reader.read().catch(() => ({}));
      if (value === undefined) return;
      const lines = value.split("\n");
      lines[0] = partial + lines[0];
      partial = lines.pop();
      yield* lines;
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** Yields the chunks of a chat completion. Aborting `signal` makes it throw. */
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, timings_per_token: true, return_progress: true });
  const headers = { "Content-Type": "application/json" };
  const response = await request("v1/chat/completions", { method: "POST", headers, body, signal });
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = parse(data);
    if (chunk.error) throw new Error(describe(chunk.error));
    yield chunk;
  }
  throw new Error("The connection broke before the reply ended.");
}
