// What the page knows. A module changes it and calls `draw`, and each module then draws its own part.

export const $ = (id) => document.getElementById(id);

export const state = {
  model: null, // as /v1/model describes it
  photographs: [], // { file, depth, id, width, height, picture, fov, origin, isExample }; the points are in the first
  head: null, // [u, v] in pixels of the photograph, or [u, v, z] where the depth is known
  target: null,
  distance: null, // of the head, in metres, once the user has set it
  finding: false, // whether the server is to place the points
  seed: 0,
  latest: null, // the last answer, with the `request` that it answers
  current: false, // whether `latest` is the finished picture for all of the above
  status: "",
  problems: { server: "", file: "", request: "" },
};

const painters = [];
export const onDraw = (painter) => painters.push(painter);
export const draw = () => painters.forEach((painter) => painter());

export function complain(source, message) {
  state.problems[source] = message;
  draw();
}
