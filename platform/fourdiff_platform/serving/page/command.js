// The `fourdiff predict` that repeats an answer, for a POSIX shell in the photographs' folder.

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`);
const path = (name) => (/^\w/.test(name) ? name : `./${name}`); // never read as a flag, or as somebody's home

export function command({ model, poses, request }) {
  const lines = [
    ["fourdiff", "predict", model.checkpoint, ...(model.outside_code ? ["--trust-code"] : []), "--seed", request.seed],
    ...request.photographs.map(({ file, fov, depth }, index) => [
      ...["--exo", path(file.name), "--exo-fov", fov],
      ...(model.needs_depth ? ["--exo-depth", path(depth.name)] : []),
      ...["--ego-from-exo", JSON.stringify(poses[index])],
    ]),
  ];
  return lines.map((words) => words.map(String).map(quoted).join(" ")).join(" \\\n  ");
}
