// The model that is served, which a promotion can change at any time.
import { call } from "./server.js";
import { $, complain, onDraw, state } from "./state.js";

const TIMEOUT_MS = 10_000;

export const identity = (model) => model && `${model.checkpoint} ${model.step}`;

// Resolves to whether the picture should be made again: the model is another, or the server has come back.
export async function checkModel() {
  try {
    const model = await call("model", null, AbortSignal.timeout(TIMEOUT_MS));
    const isNews = identity(model) !== identity(state.model) || Boolean(state.problems.server && state.problems.request);
    state.model = model;
    complain("server", "");
    return isNews;
  } catch (error) {
    complain("server", error.message);
    return false;
  }
}

onDraw(() => {
  if (!state.model) return;
  const { source, step, size, validation, problem } = state.model;
  const scores = Object.entries(validation ?? {}).map(([name, x]) => `${name.toUpperCase()} ${x.toPrecision(3)}`);
  const name = step ? `${source} at step ${step}` : source;
  const scored = scores.length ? `; validation ${scores.join(", ")}` : "";
  $("model").textContent = `${name}, ${size} px${scored}. ${problem ?? ""}`;
});
