import type { JSX } from 'preact';
import { useState } from 'preact/hooks';
import type { NodeView } from '../../service/operations/views.js';
import { ActionButton, Button, Check } from '../parts/controls.js';
import { Dialog } from '../parts/dialog.js';
import { type Action, useRole } from '../service/session.js';

function DeleteDialog({ node, onClose }: { node: NodeView; onClose(): void }): JSX.Element {
  const { id, name, busy } = node;
  const [replace, setReplace] = useState(false);
  const [force, setForce] = useState(false);
  const [typed, setTyped] = useState('');
  const remove: Action = async (call) => `${name} is ${(await call('deleteNode', { id, force, replace })).state}.`;
  const action = !force || typed.trim() === name ? remove : undefined;
  return (
    <Dialog title={`Delete ${name}`} verb={force ? 'Force delete' : 'Delete'} danger action={action} onClose={onClose}>
      <p>{busy ? 'It is busy. It drains first, and goes when its work ends.' : 'It drains first, if it has work.'}</p>
      <Check checked={replace} onToggle={setReplace}>
        Replace it, so that the pool keeps its size
      </Check>
      <Check checked={force} onToggle={setForce}>
        Force: do not wait for its work
      </Check>
      {force && (
        <label class="callout bad">
          Any work on it is lost. Type its name to confirm.
          <input
            autocomplete="off"
            spellcheck={false}
            value={typed}
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
        </label>
      )}
    </Dialog>
  );
}

export function NodeActions({ node }: { node: NodeView }): JSX.Element | null {
  const { id, name, state } = node;
  const [deleting, setDeleting] = useState(false);
  if (!useRole('scheduler')) return null;

  const draining = state === 'draining';
  const toggle: Action = async (call) =>
    `${name} is ${(await call(draining ? 'undrainNode' : 'drainNode', { id })).state}.`;
  return (
    <>
      {(draining || state === 'registered') && (
        <ActionButton action={toggle}>{draining ? 'Undrain' : 'Drain'}</ActionButton>
      )}
      <Button off={state === 'terminating' || state === 'terminated'} onPress={() => setDeleting(true)}>
        Delete
      </Button>
      {deleting && <DeleteDialog node={node} onClose={() => setDeleting(false)} />}
    </>
  );
}
