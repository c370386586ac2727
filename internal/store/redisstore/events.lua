-- The tenants' events. KEYS[1] is the deployment's prefix, and ARGV[1] the
-- operation. Tenants arrive percent-encoded.

local prefix = KEYS[1]
local tenants = prefix .. 'event-tenants' -- set: those that have a stream
local writers = prefix .. 'event-writers' -- hash: replica -> "run count expiry"
local call = redis.call

-- A stream begins with an empty entry, so that a reader always has an id to come back to.
local function stream_of(tenant)
  local stream = prefix .. 'events:' .. tenant
  if call('EXISTS', stream) == 0 then
    call('SADD', tenants, tenant)
    call('XADD', stream, '*', 'e', '')
  end
  return stream
end

local function parse(writer)
  local run, count, expiry = string.match(writer or ' 0 0', '^(%S*) (%d+) (%d+)$')
  return run, tonumber(count), tonumber(expiry)
end

-- Removes the writers that fell silent without a last call, and says if there were any.
local function sweep(now)
  local all, found = call('HGETALL', writers), false
  for i = 1, #all, 2 do
    local _, _, expiry = parse(all[i + 1])
    if expiry < now then
      call('HDEL', writers, all[i])
      found = true
    end
  end
  return found
end

-- ARGV goes on with pairs of a tenant and an event.
local function append(kept, replica, run, before, ttl, gap)
  local function add(tenant, event)
    call('XADD', stream_of(tenant), 'MAXLEN', kept + 1, '*', 'e', event)
  end
  local time = call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  local known_run, count, expiry = parse(call('HGET', writers, replica))
  local lost = known_run ~= '' and known_run ~= run
  if known_run ~= run then
    count = 0
  end
  if count < before then -- Redis has lost writes, or took this writer for dead
    lost, count = true, before
  end
  local offered = (#ARGV - 7) / 2
  call('HSET', writers, replica, string.format('%s %.0f %.0f', run, math.max(count, before + offered), now + ttl))
  -- After an outage all writers are late, and the others deserve their time to call.
  if expiry >= now and sweep(now) or lost then
    for _, tenant in ipairs(call('SMEMBERS', tenants)) do
      add(tenant, gap)
    end
  end
  for i = count - before, offered - 1 do
    add(ARGV[8 + 2 * i], ARGV[9 + 2 * i])
  end
  if ttl == 0 then
    call('HDEL', writers, replica)
  end
  return {}
end

-- ARGV goes on with pairs of a tenant and an id. The reply is triples of a tenant, an id and an event.
local function read()
  local reply = {}
  for i = 2, #ARGV, 2 do
    local stream, from = stream_of(ARGV[i]), ARGV[i + 1]
    local held = from ~= '' and #call('XRANGE', stream, from, from) == 1
    for _, entry in ipairs(call('XRANGE', stream, held and from or '-', '+')) do
      table.insert(reply, ARGV[i])
      table.insert(reply, entry[1])
      table.insert(reply, entry[2][2])
    end
  end
  return reply
end

if ARGV[1] == 'read' then
  return read()
end
return append(tonumber(ARGV[2]), ARGV[3], ARGV[4], tonumber(ARGV[5]), tonumber(ARGV[6]), ARGV[7])
