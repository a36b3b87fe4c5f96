-- For wrk: posts the file args[1], or sends a GET if that is empty, and
-- counts the replies that differ from the file args[2].
-- FRESH-KEY in the body is replaced by a new string each time.
local threads = {}

local function read(name)
  return io.open(name, "rb"):read("*a")
end

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  wrk.method, wrk.body, expected, wrong = "POST", read(args[1]), read(args[2]), 0
  local before, after = wrk.body:match("^(.*)FRESH%-KEY(.*)$")
  if wrk.body == "" then
    wrk.method, wrk.body = "GET", nil
  end
  if before then
    local run, count = tostring({}) .. os.time(), 0
    function request()
      count = count + 1
      return wrk.format(nil, nil, nil, before .. run .. count .. after)
    end
  end
end

function response(status, headers, body)
  if status ~= 200 or body ~= expected then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  io.write(string.format("\n%d %d %d %d\n", summary.requests, summary.duration, failed, latency:percentile(99)))
end
