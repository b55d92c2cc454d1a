import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { beforeAll, expect, it } from 'vitest';
import { renderUserData } from '../../src/bootstrap/render.js';
import { TEMPLATE_DIR } from '../../src/bootstrap/templates.js';
import { powerShellQuote } from '../../src/bootstrap/windows/quote.js';
import { inputFor } from '../support/bootstrap.js';
import { QUIET_POWERSHELL, realPowerShell } from '../support/powershell.js';
import { newerThan51 } from '../support/powershell-51.js';
import { requirePrograms } from '../support/programs.js';

beforeAll(() => requirePrograms('pwsh'));

it('uses nothing newer than PowerShell 5.1', () => {
  const names = readdirSync(TEMPLATE_DIR, { recursive: true, encoding: 'utf8' }).filter((name) => /\.ps1$/.test(name));
  expect(names).toEqual(expect.arrayContaining(['windows/boot.ps1', 'ssh/host.ps1']));
  const scripts = new Map(names.map((name) => [name, readFileSync(join(TEMPLATE_DIR, name), 'utf8')]));
  for (const cloud of ['aws', 'azure']) {
    const input = inputFor({ cloud, bootstrap: { steps: [{ name: 'step', run: 'é' }] } });
    input.pool.os = 'windows';
    scripts.set(cloud, renderUserData(input).replace(/<\/?powershell>/g, ''));
  }
  const found = newerThan51([...scripts.values()]);
  expect([...scripts.keys()].flatMap((name, index) => found[index]?.map((use) => `${name}: ${use}`))).toEqual([]);
});

it('refuses what is newer', () => {
  const cases = [
    ['$a ? 1 : 2', 'syntax TernaryExpressionAst'],
    ['$a ?? 1', 'token QuestionQuestion'],
    ['"$($a ??= 1)"', 'token QuestionQuestionEquals'],
    ['($a)?.Length', 'token QuestionDot'],
    ['Get-Date && Get-Date', 'syntax PipelineChainAst'],
    ['Get-Date &', 'syntax Background'],
    ['function f { clean { } }', 'token Clean'],
    ['"`u{41}"', 'escape `u'],
    ['0b101', 'number 0b101'],
    ['$IsWindows', 'variable IsWindows'],
    ['Get-Uptime', 'command Get-Uptime'],
    ['ConvertFrom-Json $a -AsHashtable', 'parameter ConvertFrom-Json -AsHashtable'],
    ['1 | ForEach-Object -Parallel { }', 'parameter ForEach-Object -Parallel'],
    ['Join-Path a b c', 'parameter Join-Path -AdditionalChildPath'],
    ['[IO.File]::Move($a, $b, $true)', 'method IO.File::Move/3'],
    ['$process.Kill($true)', 'method Kill/1'],
    ['New-Object Text.Json.JsonSerializerOptions', 'type Text.Json.JsonSerializerOptions'],
    ['if (', expect.stringMatching(/^error /)],
  ];
  expect(newerThan51(cases.map(([script]) => script))).toEqual(cases.map(([, use]) => expect.arrayContaining([use])));
});

it('quotes any text so that PowerShell reads it back unchanged', () => {
  const piece = fc.oneof(
    fc.constantFrom(...'\'"‘’‚‛“”„`$(){}#@–\\\n\r\t \ufeff\u0085', "\n'@", '$(exit 1)'),
    fc.string({ unit: 'binary', maxLength: 2 }),
  );
  const texts = fc.sample(fc.string({ unit: piece, maxLength: 8 }), { seed: 9, numRuns: 300 });
  const quoted = texts.flatMap((text) => [powerShellQuote(text), powerShellQuote(text, true)]);
  const script = `foreach ($text in @(${quoted.join(',\n')})) { [Convert]::ToBase64String([Text.Encoding]::UTF8.GetBytes($text)) }`;
  const printed = execFileSync(
    realPowerShell(),
    ['-NoProfile', '-Command', '& ([scriptblock]::Create([Console]::In.ReadToEnd()))'],
    {
      input: script,
      env: { ...process.env, ...QUIET_POWERSHELL, LANG: 'C.UTF-8' },
    },
  );
  const lines = printed.toString().split('\n').slice(0, -1);
  expect(lines.map((line) => Buffer.from(line, 'base64').toString())).toEqual(texts.flatMap((text) => [text, text]));
  expect(texts.map((text) => powerShellQuote(text)).join('')).toMatch(/^[\t\n -~]*$/);
});
