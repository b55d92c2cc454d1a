import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import { ROLES, type Role } from '../model/states.js';
import type { TokenView } from '../service/operations/tokens.js';
import { words } from './format.js';
import { Button, Select } from './parts/controls.js';
import { Dialog } from './parts/dialog.js';
import { Heading } from './parts/layout.js';
import { Empty, Loaded, Time } from './parts/status.js';
import { type Column, PAGE_SIZE, Pager, Table } from './parts/table.js';
import type { Route } from './route.js';
import { type Action, useQuery } from './service/session.js';

type Issued = { name: string; token: string };

const COLUMNS: Column<TokenView>[] = [
  { title: 'Name', cell: ({ name }) => name },
  { title: 'Role', cell: ({ role }) => words(role) },
  { title: 'Team', cell: ({ team }) => team },
  { title: 'Pools', kind: 'prose', cell: ({ pools }) => pools?.join(', ') ?? 'All' },
  { title: 'Issued by', cell: ({ createdBy }) => createdBy ?? <span class="muted">The configuration</span> },
  { title: 'Issued', cell: ({ createdAt }) => createdAt && <Time value={createdAt} /> },
  { title: 'Expires', cell: ({ expiresAt }) => (expiresAt ? <Time value={expiresAt} /> : 'Never') },
];

function IssueDialog({ onIssued, onClose }: { onIssued(issued: Issued): void; onClose(): void }): JSX.Element {
  const [role, setRole] = useState<Role>('viewer');
  const [typed, setTyped] = useState({ name: '', team: '', pools: '', ttl: '90d' });
  const field = (key: keyof typeof typed, label: string, placeholder?: string): JSX.Element => (
    <label>
      {label}
      <input
        autocomplete="off"
        spellcheck={false}
        placeholder={placeholder}
        value={typed[key]}
        onInput={({ currentTarget: { value } }) => setTyped((last) => ({ ...last, [key]: value }))}
      />
    </label>
  );
  const issue: Action = async (call) => {
    const issued = await call('createToken', {
      name: typed.name.trim(),
      role,
      team: typed.team.trim() || undefined,
      pools: typed.pools.match(/[^\s,]+/g) ?? undefined,
      ttl: typed.ttl.trim() || undefined,
    });
    onIssued(issued);
    return `The token ${issued.name} is issued.`;
  };
  const roles = ROLES.map((name) => [name, words(name)] as const);
  return (
    <Dialog title="Issue a token" verb="Issue" action={typed.name.trim() ? issue : undefined} onClose={onClose}>
      {field('name', 'Name')}
      <Select label="Role" value={role} options={roles} onPick={(picked) => setRole(picked as Role)} />
      {field('team', 'Team', 'Yours, if you have one')}
      {field('pools', 'Pools', 'All that you may use')}
      {field('ttl', 'Expires after', 'Never')}
    </Dialog>
  );
}

function RevokeDialog({ name, onClose }: { name: string; onClose(): void }): JSX.Element {
  const revoke: Action = async (call) => {
    await call('revokeToken', { name });
    return `The token ${name} is revoked.`;
  };
  return (
    <Dialog title={`Revoke ${name}`} verb="Revoke" dismissal="Keep it" danger action={revoke} onClose={onClose}>
      <p>It stops working at once, and can't be brought back. Its orders and nodes stay.</p>
    </Dialog>
  );
}

export function Tokens({ route }: { route: Route }): JSX.Element {
  const query = useQuery('listTokens', { pageToken: route.params.pageToken, pageSize: PAGE_SIZE });
  const [issuing, setIssuing] = useState(false);
  const [issued, setIssued] = useState<Issued>();
  const [revoking, setRevoking] = useState<string>();
  const actions: Column<TokenView> = {
    title: 'Action',
    cell: ({ name, source }) =>
      source === 'issued' && (
        <Button label={`Revoke ${name}`} onPress={() => setRevoking(name)}>
          Revoke
        </Button>
      ),
  };
  const { loading } = query;
  return (
    <>
      <Heading title="Tokens">
        <Button onPress={() => setIssuing(true)}>Issue a token</Button>
      </Heading>
      {issued && (
        <section aria-label="New token" class="callout stack tight new-token">
          <p>
            <strong>Copy the token {issued.name} now.</strong> Muster keeps only its hash, and can't show it again.
          </p>
          <p class="row">
            <code>{issued.token}</code>
            <Button onPress={() => setIssued(undefined)}>Hide it</Button>
          </p>
        </section>
      )}
      <div class="card stack">
        <Loaded query={query}>
          {({ tokens }) =>
            tokens.length ? (
              <Table
                label="Tokens"
                rows={tokens}
                keyOf={({ name }) => name}
                columns={[...COLUMNS, actions]}
                loading={loading}
              />
            ) : (
              <Empty>There is no token that you may manage.</Empty>
            )
          }
        </Loaded>
        <Pager route={route} next={query.data?.nextPageToken} loading={loading} />
      </div>
      {issuing && <IssueDialog onIssued={setIssued} onClose={() => setIssuing(false)} />}
      {revoking && <RevokeDialog name={revoking} onClose={() => setRevoking(undefined)} />}
    </>
  );
}
