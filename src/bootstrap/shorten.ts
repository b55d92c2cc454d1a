// User data is small, so nodes get the scripts with short names in place of the long ones. These functions must be
// given only templates, never what a user wrote.
import { templatesIn } from './templates.js';

const LETTERS = 'abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ';

/** A letter, or a letter and a digit: neither is a keyword, or a command that the scripts use. */
function shellName(index: number): string {
  const beyond = index - LETTERS.length;
  return LETTERS[index] ?? `${LETTERS[Math.floor(beyond / 10)]}${beyond % 10}`;
}

/** Gives the short form of each name that `pattern` captures in `text`, and leaves other words as they are. */
function renamer(text: string, pattern: RegExp, shortName: (index: number) => string): (word: string) => string {
  const names = new Set([...text.matchAll(pattern)].map(([, name]) => name as string));
  const uses = new Map([...names].map((name) => [name, text.split(new RegExp(`\\b${name}\\b`)).length]));
  const mostUsedFirst = [...uses].sort(([, a], [, b]) => b - a);
  const short = new Map(mostUsedFirst.map(([name], index) => [name, shortName(index)]));
  return (word) => short.get(word) ?? word;
}

/** Every launch asks, and the templates combine in few ways. */
function remembered(shorten: (code: string) => string): (code: string) => string {
  const known = new Map<string, string>();
  return (code) => {
    if (!known.has(code)) known.set(code, shorten(code));
    return known.get(code) as string;
  };
}

/** A whole line, in either language, that does nothing unless the function that it names is defined. */
const OPTIONAL_CALL =
  /^(?:(?:optional|optional_stage \S+|Invoke-Optional) ([\w-]+)(?: \$\w+)?|if (?:defined |\(Invoke-Optional )([\w-]+).*(?:; fi| \}))\n/gm;

/** Drops the lines that are for parts which the program lacks. No block may consist only of such lines. */
export const withoutIdleCalls = remembered((program) =>
  program.replace(OPTIONAL_CALL, (line, called?: string, tested?: string) => {
    const name = called ?? tested;
    return program.includes(`\n${name}()`) || program.includes(`\nfunction ${name}`) ? line : '';
  }),
);

const SHELL = templatesIn('linux');

/** Values are stored with `put`, and the program's commands keep their names. */
const shellFunction = renamer(SHELL, /^(?!put|start\(|boot\(|agent\()(\w+)\(\)/gm, shellName);

/** A word with an underscore is a function anywhere. A plain one may be part of a message, unless it starts a command. */
const FUNCTIONS =
  /\w+_\w+|(?<=(?:^|trap '|[&|;!] |\) |\{ |\$\(|\b(?:if|elif|then|else|do|while|until) ))\w+(?=[ ();]|$)/gm;

/** Those in lower case, but for the ones that other programs read. */
const shellVariable = renamer(SHELL, /\$\{?(?!\w+_proxy|nrconf)([a-z][a-z_]*)/g, shellName);

/** Where a word is a variable: in an expansion, an assignment, a `read` or `for`, and in arithmetic. */
const VARIABLES =
  /(?<=\$\{?#?)\w+|(?<=^|[ '(])\w+(?==)|(?<=\bread -r )[\w ]+|(?<=\bfor )\w+(?= in )|(?<=\$\(\().*\)\)/gm;

export const shortenShell = remembered((code) =>
  code
    .replace(VARIABLES, (place) => place.replace(/\w+/g, shellVariable))
    .replace(FUNCTIONS, shellFunction)
    .replace(/ (&&|\|\|?|;;)(?: |$)/gm, '$1')
    .replace(/(?<!;); (then|do|elif|else|fi|done|\})(?=[ ;\n]|$)/g, '\n$1')
    .replace(/^(then|do|else|\w+\(\) \{)\n/gm, '$1 ')
    .replace(/\(\) \{/g, '(){')
    .replace(/(?<=\$\(\(.*) ([*/%+]) (?=[\d(])/g, '$1')
    .replace(/ \\\n/g, ' '),
);

const POWERSHELL = templatesIn('windows');

const powerShellFunction = renamer(POWERSHELL, /^function (\w+-\w+)/gm, (index) => `q${index.toString(36)}`);

/** Those that the scripts assign, loop over or take as parameters, but for PowerShell's own. Their names ignore case. */
const powerShellVariable = renamer(
  POWERSHELL.toLowerCase(),
  /\$(?!null|script\b|\w+preference)(\w+)(?: = | in |(?<=^function [^{\n]*))/gm,
  (index) => `${LETTERS[index % 26]}${Math.floor(index / 26) || ''}`,
);

export const shortenPowerShell = remembered((code) =>
  code
    .replace(/\b[A-Z]\w+-[A-Z]\w+/g, powerShellFunction)
    .replace(/(?<=\$\{?|\$script:|@)\w+/g, (name) => powerShellVariable(name.toLowerCase())),
);
