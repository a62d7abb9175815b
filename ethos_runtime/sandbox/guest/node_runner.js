// Starts ahead of need, waits on descriptor 3 for one script, and runs it with `ethos` as a global.
(() => {
  const fs = require("fs");
  const Module = require("module");
  const net = require("net");

  const ETHOS_PACKAGE = "/node_modules/ethos";
  // The view's folder, and the file in it that a script with imports is loaded from.
  let root, moduleFile;
  // These match framing.py.
  const RUN = 1, REQUEST = 6, HEADER = 9, MAX_PAYLOAD = 8 * 1024 * 1024;

  const channel = new net.Socket({ fd: 3 });
  const waiting = new Map();
  const broken = { ok: false, error: "The link to the host is broken.", code: "execution_failed" };
  let unread = Buffer.alloc(0);
  let lastId = 0;

  channel.on("data", (data) => {
    unread = Buffer.concat([unread, data]);
    while (unread.length >= HEADER && unread.length >= HEADER + unread.readUInt32BE(5)) {
      const end = HEADER + unread.readUInt32BE(5);
      const [kind, id] = [unread[0], unread.readUInt32BE(1)];
      const message = JSON.parse(unread.toString("utf8", HEADER, end));
      unread = unread.subarray(end);
      if (kind === RUN) setImmediate(run, message);
      waiting.get(id)?.(message);
      waiting.delete(id);
      // Only an open call keeps the process alive.
      if (!waiting.size) channel.unref();
    }
  });
  channel.on("error", () => {});
  channel.on("close", () => waiting.forEach((resolve) => resolve(broken)));

  function encode(request) {
    try {
      const payload = Buffer.from(JSON.stringify(request, refuseLossy));
      if (payload.length > MAX_PAYLOAD) throw new Error(`they are over the limit of ${MAX_PAYLOAD} bytes`);
      return payload;
    } catch (error) {
      const name = typeof request.name === "string" ? request.name.slice(0, 100) : "";
      return Buffer.from(JSON.stringify({ op: "call", name, problem: String(error).slice(0, 500) }));
    }
  }

  // JSON.stringify would quietly drop these or make them null.
  function refuseLossy(key, value) {
    if (typeof value === "function" || (typeof value === "number" && !Number.isFinite(value))) {
      throw new TypeError(`${key} is not a JSON value`);
    }
    return value;
  }

  function exchange(request) {
    if (channel.destroyed) return Promise.resolve(broken);
    const payload = encode(request);
    const header = Buffer.alloc(HEADER);
    header[0] = REQUEST;
    header.writeUInt32BE(++lastId, 1);
    header.writeUInt32BE(payload.length, 5);
    channel.ref();
    channel.write(Buffer.concat([header, payload]));
    return new Promise((resolve) => waiting.set(lastId, resolve));
  }

  const call = (name, args) => exchange({ op: "call", name, args });
  const callPair = (pair) =>
    Array.isArray(pair) ? call(...pair) : exchange({ op: "call", problem: "each entry must be a [name, args] pair" });

  class ToolError extends Error {
    constructor(code, message, tool) {
      super(`${tool} (${code}): ${message}`);
      Object.assign(this, { name: "ToolError", code, tool });
    }
  }

  const functionFor = (name) => async (...positional) => {
    const reply = await exchange({ op: "call", name, positional });
    if (!reply.ok) throw new ToolError(reply.code, reply.error, name);
    return reply.result;
  };
  // The names that `await`, JSON and module loaders look for on any object.
  const isToolName = (name) => typeof name === "string" && !/^(then|toJSON|default|__\w+)$/.test(name);
  const api = {
    ToolError,
    call,
    callMany: (calls) => Promise.all((calls?.[Symbol.iterator] ? [...calls] : [null]).map(callPair)),
    tools: (query = "") => exchange({ op: "tools", query }),
    describe: (name) => exchange({ op: "describe", name }),
  };
  // Any other name gives a function, since only the host knows the tools. A wrong one fails when it is called.
  globalThis.ethos = new Proxy(api, {
    get: (_, name) => (name in api || !isToolName(name) ? api[name] : functionFor(name)),
    // Node's loader asks for this before it takes an export.
    getOwnPropertyDescriptor: (_, name) =>
      Object.getOwnPropertyDescriptor(api, name) ??
      (isToolName(name) ? { value: functionFor(name), configurable: true } : undefined),
  });

  function fail(error) {
    const lines = (error instanceof Error ? error.stack : `Uncaught ${require("util").inspect(error)}`).split("\n");
    const own = lines.filter((line) => !/^\s+at .*(node:|\[eval\])/.test(line));
    console.error(own.join("\n").replaceAll(require("path").basename(moduleFile), "script.mjs"));
    process.exit(1);
  }

  async function run({ code, args, zone, folder }) {
    [root, moduleFile] = [folder, `${folder}/.script-${Math.random().toString(36).slice(2)}.mjs`];
    let finished = false;
    if (zone) process.env.TZ = zone[0];
    process.chdir(root);
    process.argv = [process.argv[0], "script.js", ...args];
    process.on("uncaughtException", fail);
    process.once("beforeExit", () => finished || fail(new Error("The script awaits a promise that never settles.")));
    try {
      await start(code);
    } catch (error) {
      fail(error);
    }
    finished = true;
  }

  function start(code) {
    // `ethos` is a global, but a model may well load it as it does in Python.
    if (/["']ethos["']/.test(code)) {
      // An `import` takes only the names that the module's text spells out, so that has every word of the script.
      const words = [...new Set(code.match(/[A-Za-z_]\w*/g))].filter(isToolName);
      const names = words.map((name) => `exports.${name} = 0;`).join("");
      fs.mkdirSync(ETHOS_PACKAGE, { recursive: true });
      fs.writeFileSync(`${ETHOS_PACKAGE}/package.json`, '{"main": "index.js"}');
      fs.writeFileSync(`${ETHOS_PACKAGE}/index.js`, `${names}module.exports = ethos;`);
    }
    // The wrapper shares the first line, so that line numbers stay the script's own.
    code = code.replace(/^#!/, "//");
    const wrapped = `return (async () => {${code}\n})()`;
    if (/^\s*(import|export)\b/m.test(code) && !parses(wrapped)) {
      // Imports are resolved from the module's own file, so that is in the view until its first import removes it.
      const remove = `import fs from "node:fs"; fs.unlinkSync(${JSON.stringify(moduleFile)})`;
      fs.writeFileSync(moduleFile, `import "data:text/javascript,${encodeURIComponent(remove)}";${code}`);
      return import(require("url").pathToFileURL(moduleFile));
    }
    const script = new Module(`${root}/script.js`);
    script.filename = script.id;
    script.paths = [...Module._nodeModulePaths("/tmp"), ...Module._nodeModulePaths(root)];
    process.mainModule = script;
    return script._compile(wrapped, script.id);
  }

  function parses(body) {
    try {
      return Boolean(new Function(body));
    } catch {
      return false;
    }
  }

  // Blocking writes: what was printed before a hang has left, and endless printing cannot pile up here.
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
})();
