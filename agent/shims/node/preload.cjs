// Keeps cardprof's options from the processes that this node starts, unless they are safe there.
//
// Under --perf-prof, V8 prints its log on standard output if it cannot create a file in the
// working directory. agent/jit/node.py has checked that for this process alone.
'use strict';

const fs = require('fs');
const path = require('path');

const ADDED = /^--perf-prof --perf_prof --require "(?:[^"\\]|\\.)*"/;
const ASKS_FOR_LOG = /(^| )--(prof|log|ll[-_]prof|perf[-_])/;
// As _REFUSES_PRELOAD in agent/jit/node.py.
const REFUSES_PRELOAD = /(^|[ =])--((experimental-)?(permission|policy)|build-snapshot|run)\b/;
const NAMELESS_FILE = 0o20000000 | fs.constants.O_DIRECTORY | fs.constants.O_WRONLY; // O_TMPFILE.
const VARIABLE = 'NODE_OPTIONS=';
const SESSION = process.env.CARDPROF_SESSION; // The name of the agent's abstract socket.
const SHELL = /(^|\/)(ba|da)?sh$/;
// One command, as npm runs most scripts. The shell starts it alone, and in the same directory.
const SIMPLE_COMMAND = /^ *(["']?)([\w.\/@+-]+)\1(?: [^;&|`$()\n]*)?$/;
const NODE_SCRIPT = /^#! *(\S*\/env +|\S*\/)node(js)? *\n/;

function errorOf(action) {
  try {
    action();
  } catch (error) {
    return error.code || 'unknown';
  }
  return '';
}

function canCreateFiles(folder) {
  const error = errorOf(() => fs.closeSync(fs.openSync(folder, NAMELESS_FILE, 0)));
  if (error !== 'ENOTSUP') return !error;
  // NFS has no nameless files, and /proc no new files at all.
  const probe = `${folder}/.cardprof-${process.pid}`;
  return !errorOf(() => {
    fs.closeSync(fs.openSync(probe, 'wx', 0));
    fs.unlinkSync(probe);
  });
}

// Returns whether the agent is known to be gone, so that nothing would remove a child's files.
function hasSessionEnded() {
  try {
    return Boolean(SESSION) && !fs.readFileSync('/proc/net/unix', 'latin1').includes(`@${SESSION}`);
  } catch (error) {
    return false;
  }
}

// Returns the file that a child runs, or that it has a shell run, if that can be told.
function programOf({ file, args, cwd, envPairs }) {
  let name = file;
  if (SHELL.test(file)) {
    const command = args[1] === '-c' && SIMPLE_COMMAND.exec(args[2]);
    if (!command) return undefined;
    name = command[2];
  }
  const search = (envPairs.find((pair) => pair.startsWith('PATH=')) || '').slice('PATH='.length);
  return (name.includes('/') ? ['.'] : search.split(':'))
    .map((folder) => path.resolve(cwd || '.', folder, name))
    .find((candidate) => !errorOf(() => fs.accessSync(candidate, fs.constants.X_OK)));
}

// Returns whether a child is this node, or a script that node runs.
function isNode(child) {
  try {
    const program = programOf(child);
    if (!program || !fs.statSync(program).isFile()) return false;
    if (fs.realpathSync(program) === process.execPath) return true;
    const head = Buffer.alloc(256);
    const descriptor = fs.openSync(program, 'r');
    errorOf(() => fs.readSync(descriptor, head, 0, head.length, 0));
    fs.closeSync(descriptor);
    return NODE_SCRIPT.test(head.toString('latin1'));
  } catch (error) {
    return false;
  }
}

// Returns a child's NAME=VALUE pairs, with the added options if it is a node that they suit.
function pairsFor(child, added) {
  const pairs = child.envPairs;
  const users = pairs.find((pair) => pair.startsWith(VARIABLE));
  const isSafe =
    isNode(child) &&
    typeof child.uid !== 'number' &&
    typeof child.gid !== 'number' &&
    !REFUSES_PRELOAD.test([users, ...child.args].join(' ')) &&
    canCreateFiles(child.cwd || '.') &&
    fs.existsSync(__filename) &&
    !hasSessionEnded();
  if (!isSafe) return pairs;
  const value = users ? `${added} ${users.slice(VARIABLE.length)}` : added;
  return [...pairs.filter((pair) => pair !== users), VARIABLE + value];
}

const match = ADDED.exec(process.env.NODE_OPTIONS || '');
if (match) {
  const added = match[0];
  const users = process.env.NODE_OPTIONS.slice(added.length + 1);
  if (users) process.env.NODE_OPTIONS = users;
  else delete process.env.NODE_OPTIONS;

  // Each worker would open a log, wherever the working directory is by then. The jitdump goes on.
  if (!ASKS_FOR_LOG.test([users, ...process.execArgv].join(' '))) {
    require('v8').setFlagsFromString('--no-log');
  }

  const { prototype } = require('child_process').ChildProcess;
  const { spawn: spawnUnchanged } = prototype;
  prototype.spawn = function spawn(child) {
    const isWhole = child && Array.isArray(child.envPairs) && Array.isArray(child.args);
    if (isWhole) child.envPairs = pairsFor(child, added);
    return spawnUnchanged.call(this, child);
  };
}
delete require.cache[__filename];
