// Asks for pictures: one request at a time, always for the newest state, so that a drag never builds a backlog.
import { checkModel, identity } from "./model.js";
import { call } from "./server.js";
import { complain, draw, state } from "./state.js";

const PATIENCE_MS = 5000; // after this, a request gives way to a newer one
const ALARM_MS = 20_000;
const HUNG = "The server is taking a long time. You can go on waiting, or try again.";
export const USUAL_DISTANCE = 2; // metres, for a model that estimates no depth

let wanted = null; // "moving" while the user drags, and then "final"
let flight = null; // the AbortController of the request that is under way
let overdue = false;

export function update(kind = "final") {
  wanted = state.photographs.length && (state.finding || state.target) ? kind : null;
  state.current = false;
  if (!wanted || (overdue && kind === "final")) flight?.abort();
  if (!flight) work();
  draw();
}

// Drops the picture and any request for it, since the photograph or the points are gone.
export function restart() {
  flight?.abort();
  state.latest = null;
  state.problems.request = "";
  update();
}

export async function refresh() {
  if (await checkModel()) update();
}

async function work() {
  while (wanted) {
    const kind = wanted;
    [wanted, flight, overdue, state.status] = [null, new AbortController(), false, "Working…"];
    const timers = [setTimeout(runLate, PATIENCE_MS), setTimeout(complain, ALARM_MS, "request", HUNG)];
    try {
      await ask(kind, flight.signal);
    } catch (error) {
      // A first view that sees nothing is refused. Its prior still gives the points, and a pose to turn from.
      if (error.status === 422 && !state.latest && !wanted) await ask("prior", flight.signal).catch(() => {});
      if (!flight.signal.aborted) refuse(error);
    }
    timers.forEach(clearTimeout);
    [flight, state.status] = [null, wanted ? "Working…" : ""];
    draw();
  }
}

function runLate() {
  [overdue, state.status] = [true, "Still working. A new photograph takes longest."];
  if (wanted === "final") flight.abort();
  draw();
}

async function ask(kind, signal) {
  const { model, head, target, distance, finding, seed } = state;
  const photographs = state.photographs.slice(0, model.max_views).map((photograph) => ({ ...photograph }));
  const fields = { exo_fov: photographs.map(({ fov }) => fov), ...(finding ? {} : points()) };
  if (model.needs_depth) {
    const lacking = photographs.find(({ depth }) => !depth);
    if (lacking) throw new Error(`This model estimates no depth. Choose the depth file of ${lacking.file.name}.`);
    fields.exo_depth = photographs.map(({ depth }) => depth);
  }
  // A model that samples is too slow to follow the pointer, so its prior does.
  const path = kind === "prior" || (kind === "moving" && model.sample_steps) ? "preview" : "translate";
  if (path === "translate") Object.assign(fields, { seed, seen: true, exact: true });
  if (kind === "final") Object.assign(fields, { prior: true, depth: true });
  const answer = await call(path, { ...fields, exo_id: photographs.map(({ id }) => id) }, signal).catch((error) => {
    if (error.status !== 410) throw error;
    return call(path, { ...fields, exo: photographs.map(({ file }) => file), keep: true }, signal);
  });
  answer.request = { photographs, seed, finding, points: { head, target, distance } };
  if (!signal.aborted) accept(answer, kind);
}

function points() {
  let { head, target, distance } = state;
  if (!state.model.has_depth) {
    distance ??= head[2] ?? USUAL_DISTANCE;
    if (target.length === 2) target = [...target, 1.5 * distance];
  }
  if (distance !== null) head = [head[0], head[1], distance];
  return { head: JSON.stringify(head), target: JSON.stringify(target) };
}

function accept(answer, kind) {
  if (answer.request.finding) {
    if (!state.finding) return;
    answer.request.points = { head: answer.head, target: answer.target, distance: null };
    Object.assign(state, answer.request.points, { finding: false });
  }
  if (identity(answer.model) !== identity(state.model)) state.model = answer.model;
  state.latest = answer;
  state.current = kind === "final" && !wanted;
  state.problems.request = state.problems.server = "";
}

function refuse(error) {
  state.problems.request = error.message;
  if (error.status !== 422) state.latest = null; // after a 422, the last picture is where a look around starts again
  refresh(); // the cause may be another model, or a server that has gone
}
