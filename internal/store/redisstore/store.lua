-- Every operation of the store. KEYS[1] is the deployment's prefix, whose hash
-- tag all keys share. ARGV is the operation, the caller's format version, a
-- tenant and a thread, then the operation's own arguments. A reply is a list of
-- strings, of which the first is a status.
--
-- The tenant and thread arrive percent-encoded, so they hold no colon or space.
-- Redis does not undo a script, and refuses one for lack of memory only at its
-- first write. So each operation makes its checks first, and one that adds data
-- adds some before it removes any.

local prefix, version, tenant = KEYS[1], ARGV[2], ARGV[3]
local name = tenant .. ':' .. ARGV[4]

local meta = prefix .. 'meta'                       -- hash: version, id, epoch
local replicas = prefix .. 'replicas'               -- hash: id -> "expiry url"
local leases = prefix .. 'leases'                   -- hash: name -> "epoch owner"
local writes = prefix .. 'writes'                   -- hash: name -> the number of the lease's latest write
local ousted = prefix .. 'ousted'                   -- sorted set: leases taken from their owners, by when
local records = prefix .. 'records'                 -- hash: name -> JSON
local live = prefix .. 'live'                       -- set: the names that have a sandbox
local unused = prefix .. 'unused'                   -- sorted set: the other names, by last use
local overdue = prefix .. 'overdue'                 -- sorted set: hibernated names with a TTL, by its end
local expiries = prefix .. 'expiries'               -- sorted set: "name key" of receipts by expiry
local threads = prefix .. 'threads:' .. tenant      -- sorted set: unencoded threads, bytewise
local counted = prefix .. 'live:' .. tenant         -- set: the names that count against the quota
local history = prefix .. 'history:' .. name        -- hash: number -> JSON, and 'bytes' -> their total
local numbers = prefix .. 'numbers:' .. name        -- sorted set: the numbers in the history
local receipts = prefix .. 'receipts:' .. name      -- hash: idempotency key -> JSON

local call = redis.call
local ok = {'ok'}
local ousted_for = 7 * 86400e6 -- microseconds; longer than any replica is left stalled

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

-- Replicas live by Redis's clock, in microseconds, so theirs need not agree.
local function clock()
  local time = call('TIME')
  return time[1] * 1e6 + time[2]
end

local function split(text)
  return string.match(text, '^([^ ]*) (.*)$')
end

-- As Go's url.QueryEscape does.
local function escape(text)
  local escaped = text:gsub('[^A-Za-z0-9 ._~-]', function(char) return string.format('%%%02X', char:byte()) end)
  return (escaped:gsub(' ', '+'))
end

local function records_named(names)
  local reply = {'ok'}
  for _, session in ipairs(names) do
    table.insert(reply, session)
    table.insert(reply, call('HGET', records, session))
  end
  return reply
end

local function found(value)
  return value and {'ok', value} or {'missing'}
end

local function mark_version()
  call('HSETNX', meta, 'version', version)
end

local function url_if_alive(id, now)
  local expiry, url = split(call('HGET', replicas, id) or '0 ')
  return tonumber(expiry) > now and url
end

-- After an outage every replica looks dead, and the first one back would take all
-- sessions. So if the caller could not reach Redis, and nobody else has lately,
-- each gets the time of one lease to come back.
local function forgive_outage(grace, now)
  grace = tonumber(grace)
  if grace == 0 then
    return
  end
  local entries = call('HGETALL', replicas)
  for i = 2, #entries, 2 do
    if tonumber((split(entries[i]))) > now + grace / 2 then
      return
    end
  end
  for i = 2, #entries, 2 do
    local _, url = split(entries[i])
    call('HSET', replicas, entries[i - 1], digits(now + grace) .. ' ' .. url)
  end
end

-- A write whose sender has given up on it can still arrive, even after a later one.
local function may_write(token, number)
  return call('HGET', leases, name) == token and tonumber(number) >= tonumber(call('HGET', writes, name) or 0)
end

-- An owner must be able to tell a lease that was taken from one that Redis forgot,
-- even when the session has been deleted since.
local function refusal(token)
  return {call('ZSCORE', ousted, token) and 'ousted' or 'fenced'}
end

local function earliest(index, before, limit)
  local reply = call('ZRANGEBYSCORE', index, '-inf', '(' .. before, 'LIMIT', 0, limit)
  table.insert(reply, 1, 'ok')
  return reply
end

local function sweep(now, limit)
  for _, entry in ipairs(call('ZRANGEBYSCORE', expiries, '-inf', now, 'LIMIT', 0, limit)) do
    local session, key = split(entry)
    call('HDEL', prefix .. 'receipts:' .. session, key)
    call('ZREM', expiries, entry)
  end
end

local function add_execution(number, value)
  call('HINCRBY', history, 'bytes', #value - call('HSTRLEN', history, number))
  call('HSET', history, number, value)
  call('ZADD', numbers, number, number)
end

local function trim_history(max_entries, max_bytes)
  local entries, bytes = call('ZCARD', numbers), tonumber(call('HGET', history, 'bytes'))
  while entries > 1 and (entries > max_entries or bytes > max_bytes) do
    local oldest = call('ZPOPMIN', numbers)[1]
    bytes = call('HINCRBY', history, 'bytes', -call('HSTRLEN', history, oldest))
    call('HDEL', history, oldest)
    entries = entries - 1
  end
end

local op = {}

function op.id(fresh)
  local id = call('HGET', meta, 'id')
  if not id then
    mark_version()
    call('HSET', meta, 'id', fresh)
  end
  return {'ok', id or fresh}
end

function op.heartbeat(grace, id, url, ttl, caller_now, sweep_limit)
  local now = clock()
  local was_alive = url_if_alive(id, now)
  -- The one exception to the order of writes. Sweeping is safe to do alone, and
  -- a replica should not lose its sessions just because Redis is full.
  call('HDEL', replicas, id)
  sweep(caller_now, sweep_limit)
  call('ZREMRANGEBYSCORE', ousted, '-inf', digits(now - ousted_for))
  forgive_outage(grace, now)
  mark_version()
  call('HSET', replicas, id, digits(now + ttl) .. ' ' .. url)
  for _, other in ipairs(call('HKEYS', replicas)) do
    if not url_if_alive(other, now) then
      call('HDEL', replicas, other)
    end
  end
  return {'ok', was_alive and 'alive' or 'dead'}
end

function op.resign(id)
  call('HDEL', replicas, id)
  return ok
end

function op.replicas(grace)
  local reply, now = {'ok'}, clock()
  forgive_outage(grace, now)
  for _, id in ipairs(call('HKEYS', replicas)) do
    local url = url_if_alive(id, now)
    if url then
      table.insert(reply, id)
      table.insert(reply, url)
    end
  end
  return reply
end

function op.acquire(grace, id, url, highest_seen)
  local now, held = clock(), call('HGET', leases, name)
  forgive_outage(grace, now)
  if held then
    local epoch, owner = split(held)
    local owner_url = owner ~= id and url_if_alive(owner, now)
    if owner_url then
      return {'ok', epoch, owner, owner_url}
    end
    if owner ~= id then
      call('ZADD', ousted, digits(now), held)
    end
  end
  -- The counter outlasts a clock that goes back, and the clock a lost counter.
  local last = math.max(tonumber(call('HGET', meta, 'epoch') or 0), tonumber(highest_seen))
  local epoch = digits(math.max(last + 1, now))
  mark_version()
  call('HSET', meta, 'epoch', epoch)
  call('HSET', leases, name, epoch .. ' ' .. id)
  call('HDEL', writes, name)
  return {'ok', epoch, id, url}
end

function op.release(token)
  if call('HGET', leases, name) == token then
    call('HDEL', leases, name)
    call('HDEL', writes, name)
  end
  return ok
end

-- The executions and receipts follow the named arguments in ARGV.
function op.save(token, number, thread, record, has_sandbox, last_used, deadline, quota, max_entries, max_bytes, now, n_executions, n_receipts)
  if not may_write(token, number) then
    return refusal(token)
  end
  has_sandbox, quota = has_sandbox == '1', tonumber(quota)
  local had_sandbox = call('SISMEMBER', counted, name) == 1
  if has_sandbox and not had_sandbox and quota > 0 and call('SCARD', counted) >= quota then
    return {'quota'}
  end

  call('HSET', writes, name, number)
  if call('HSET', records, name, record) == 1 then
    call('ZADD', threads, 0, thread)
  end
  if not has_sandbox then
    call('ZADD', unused, last_used, name)
    call('SREM', live, name)
    call('SREM', counted, name)
  elseif not had_sandbox then
    call('ZREM', unused, name)
    call('SADD', live, name)
    call('SADD', counted, name)
  end
  if deadline ~= '0' then
    call('ZADD', overdue, deadline, name)
  elseif not had_sandbox then
    call('ZREM', overdue, name)
  end

  local at = 18
  for _ = 1, tonumber(n_executions) do
    add_execution(ARGV[at], ARGV[at + 1])
    at = at + 2
  end
  if n_executions ~= '0' then
    trim_history(tonumber(max_entries), tonumber(max_bytes))
  end
  if n_receipts ~= '0' then
    sweep(now, n_receipts) -- however fast receipts arrive, expired ones leave as fast
  end
  for _ = 1, tonumber(n_receipts) do
    call('HSET', receipts, ARGV[at], ARGV[at + 2])
    call('ZADD', expiries, ARGV[at + 1], name .. ' ' .. ARGV[at])
    at = at + 3
  end
  return ok
end

-- The receipts' entries in expiries are left to the sweep, to bound the work.
function op.delete(token, number, thread)
  if not may_write(token, number) then
    return refusal(token)
  end
  call('UNLINK', history, numbers, receipts)
  call('HSET', writes, name, number)
  call('HDEL', records, name)
  call('ZREM', overdue, name)
  call('ZREM', threads, thread)
  call('ZREM', unused, name)
  call('SREM', live, name)
  call('SREM', counted, name)
  return ok
end

function op.get()
  return found(call('HGET', records, name))
end

function op.receipt(key)
  return found(call('HGET', receipts, key))
end

function op.list(after, limit)
  local names = {}
  for i, thread in ipairs(call('ZRANGEBYLEX', threads, '(' .. after, '+', 'LIMIT', 0, limit)) do
    names[i] = tenant .. ':' .. escape(thread)
  end
  return records_named(names)
end

function op.live()
  return records_named(call('SMEMBERS', live))
end

function op.keys()
  local reply = call('HKEYS', records)
  table.insert(reply, 1, 'ok')
  return reply
end

function op.unused(before, limit)
  return earliest(unused, before, limit)
end

function op.overdue(before, limit)
  return earliest(overdue, before, limit)
end

function op.executions(after, limit, max_bytes)
  local reply, bytes = {'ok'}, 0
  for i, number in ipairs(call('ZRANGEBYSCORE', numbers, '(' .. after, '+inf', 'LIMIT', 0, limit)) do
    bytes = bytes + call('HSTRLEN', history, number)
    if i > 1 and bytes > tonumber(max_bytes) then
      break
    end
    table.insert(reply, call('HGET', history, number))
  end
  return reply
end

local stored = call('HGET', meta, 'version')
if stored and tonumber(stored) > tonumber(version) then
  return {'version', stored}
end
return op[ARGV[1]](unpack(ARGV, 5, 17))
