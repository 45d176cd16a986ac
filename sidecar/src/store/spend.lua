-- Spends from every key, or from none, on the server's clock. Times are in microseconds.
--
-- ARGV[1] is 1 for a cost that cannot be refused. Then come six values for each key: its
-- algorithm, count, period, burst, cost, and 1 if it is in shadow and so refuses nothing.
-- Returns two numbers for each key: its wait, which is 0 if the cost fits, and what it has left.
--
-- Values are MessagePack. A bucket is [balance, time]. A window is [time, count, time, count...],
-- with one pair for each 128th of its period.

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local is_forced = ARGV[1] == '1'

local function load(key)
  local text = redis.call('GET', key)
  local is_readable, value = pcall(cmsgpack.unpack, text or '')
  return is_readable and type(value) == 'table' and value or {}
end

-- Each of these returns the wait, what is left, and a function that spends. That returns the
-- value to keep, and for how long it matters.

local function bucket(value, count, period, burst, cost)
  local speed = count / period
  local balance = burst
  if value[2] then
    balance = math.min(burst, value[1] + math.max(0, now - value[2]) * speed)
  end
  local lacking = math.min(cost, burst) - balance
  return lacking > 1e-9 and lacking / speed or 0, balance, function()
    local left = math.max(balance - cost, math.min(balance, -10 * burst))
    return { left, now }, (burst - left) / speed
  end
end

local function window(value, count, period, is_sliding, cost)
  local step = is_sliding and math.max(1, math.floor(period / 128)) or period
  local function ending(at)
    return (is_sliding and at or at - at % period) + period
  end
  local log, total = {}, 0
  for index = 1, #value - 1, 2 do
    if ending(value[index]) > now then
      log[#log + 1] = value[index]
      log[#log + 1] = value[index + 1]
      total = total + value[index + 1]
    end
  end
  local wait, left = 0, total
  for index = 1, #log, 2 do
    if left <= math.max(0, count - cost) then
      break
    end
    wait, left = ending(log[index]) - now, left - log[index + 1]
  end
  return wait, count - total, function()
    local last = #log - 1
    if last > 0 and math.floor(log[last] / step) >= math.floor(now / step) then
      log[last], log[last + 1] = math.max(now, log[last]), log[last + 1] + cost
    else
      log[last + 2], log[last + 3] = now, cost
    end
    return log, ending(log[#log - 1]) - now
  end
end

local draws, is_refused = {}, false
for index, key in ipairs(KEYS) do
  local first = index * 6 - 4
  local algorithm = ARGV[first]
  local count, period = tonumber(ARGV[first + 1]), tonumber(ARGV[first + 2])
  local burst, cost = tonumber(ARGV[first + 3]), tonumber(ARGV[first + 4])
  local wait, left, spend
  if algorithm == 'TokenBucket' then
    wait, left, spend = bucket(load(key), count, period, burst, cost)
  else
    wait, left, spend = window(load(key), count, period, algorithm == 'SlidingWindow', cost)
  end
  wait = is_forced and 0 or math.ceil(wait)
  is_refused = is_refused or wait > 0 and ARGV[first + 5] ~= '1'
  draws[index] = { wait = wait, left = left, spend = spend, cost = cost }
end

local answers = {}
for index, draw in ipairs(draws) do
  if not is_refused and draw.wait == 0 and draw.cost > 0 then
    local value, lifetime = draw.spend()
    local millis = string.format('%.0f', math.min(math.ceil(lifetime / 1e3), 4e11) + 1000)
    redis.call('SET', KEYS[index], cmsgpack.pack(value), 'PX', millis)
    draw.left = draw.left - draw.cost
  end
  answers[#answers + 1] = math.min(draw.wait, 4e14)
  answers[#answers + 1] = math.max(0, math.floor(draw.left + 1e-9))
end
return answers
