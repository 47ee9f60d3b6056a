// Where a pose puts the wearer, and where they look after a turn. Vectors are in the photograph's axes.

const USUAL_REACH = 1.5; // metres from the head to the target
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [0, 1, 2].map((i) => a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3]);
const toExo = (pose, vector) => [0, 1, 2].map((i) => dot([pose[0][i], pose[1][i], pose[2][i]], vector));

export const eyeOf = (pose) => toExo(pose, [-pose[0][3], -pose[1][3], -pose[2][3]]);

// The target [u, v, z] after the wearer of `answer` turns right and down by these radians. The server levels their head.
export function turnedTarget(answer, right, down) {
  const [{ width, height, fov }] = answer.request.photographs;
  const focal = width / 2 / Math.tan((fov * Math.PI) / 360);
  const [pose, [u, v]] = [answer.ego_from_exo, answer.target];
  const eye = eyeOf(pose);

  // The target keeps its distance, which is where the gaze meets the ray through its pixel.
  const ray = [(u - width / 2) / focal, (v - height / 2) / focal, 1];
  const across = cross(pose[2], ray);
  let reach = -dot(cross(eye, ray), across) / dot(across, across);
  if (!(reach > 0.1 && reach < 100)) reach = USUAL_REACH;

  const gaze = toExo(pose, [Math.sin(right) * Math.cos(down), Math.sin(down), Math.cos(right) * Math.cos(down)]);
  if (gaze[2] < 0) reach = Math.min(reach, (0.9 * eye[2]) / -gaze[2]); // a target must be in front of the camera
  const [x, y, z] = eye.map((start, i) => start + reach * gaze[i]);
  return [width / 2 + (focal * x) / z, height / 2 + (focal * y) / z, z];
}
