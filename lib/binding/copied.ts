// ncc sees this path, copies the folder to its output, and points the path there. It looks only in CommonJS, so this
// file stays out of dist/module, and therefore must import nothing.
export const COPIED_FOLDER = typeof __dirname === 'string' ? __dirname + '/../../prebuilds' : undefined;
