// typescript.js SECONDS: type-checks TypeScript's own library files for that much CPU time.
const ts = require(process.cwd() + "/node_modules/typescript");
const files = ["lib.dom.d.ts", "typescript.d.ts"].map((name) => "node_modules/typescript/lib/" + name);
const spent = () => (process.cpuUsage().user + process.cpuUsage().system) / 1e6;
console.log(process.pid);
while (spent() < Number(process.argv[2])) {
  ts.getPreEmitDiagnostics(ts.createProgram(files, { strict: true, noEmit: true }));
  const source = ts.sys.readFile("node_modules/typescript/lib/_tsc.js").slice(0, 400000);
  ts.transpileModule(source, { compilerOptions: { target: "es5" } });
}
