-- Where each jitted function's time goes, and how much of its transfers is hidden.
-- compute + collective + waiting + no_op = envelope, and hidden + exposed = in_flight. Time that
-- several ops share counts once, for the first of compute, collective and waiting.
--
-- column module: The XLA module, without its hash
-- column calls: How often it is called
-- column envelope (time): The length of all its calls
-- column compute (time): Time in ops that compute, a plain `copy` among them
-- column collective (time): Time in synchronous collectives
-- column waiting (time): Time in `*-start` and `*-done` ops, or in a GPU's copies
-- column no_op (time): Time with no op at all
-- column in_flight (time): Time in which a transfer has started and is not done
-- column hidden (time): In flight while compute or a collective runs
-- column exposed (time): In flight while neither does
-- column note: Why the trace has no modules
WITH calls AS MATERIALIZED (
  SELECT core_id, module, start_time, end_time FROM gpnpu_region WHERE module IS NOT NULL
),
-- One running sum counts what is open of four kinds, each in 15 bits of its own: compute,
-- collectives, waits and transfers in flight. A sum per kind would take four times as long.
work AS (
  SELECT core_id, start_time, end_time, CASE
      WHEN role = 'compute' THEN 1
      WHEN in_flight = 1 THEN 35184372088832
      WHEN role = 'blocked' THEN 1073741824
      WHEN scope = 'collective' THEN 32768
      ELSE 1073741824 + 35184372088832
    END AS weight
  FROM gpnpu_slice
  WHERE role IN ('compute', 'transfer', 'blocked') AND end_time > start_time
    AND core_id IN (SELECT core_id FROM calls)
),
points AS (
  SELECT core_id, start_time AS moment, weight, NULL AS edge FROM work
  UNION ALL SELECT core_id, end_time, -weight, NULL FROM work
  UNION ALL SELECT core_id, start_time, 0, start_time FROM calls
  UNION ALL SELECT core_id, end_time, 0, end_time FROM calls
),
swept AS (
  SELECT core_id, max(edge) OVER so_far AS edge, CAST(sum(weight) OVER so_far AS BIGINT) AS open,
    lead(moment) OVER so_far - moment AS length
  FROM points
  WINDOW so_far AS (PARTITION BY core_id ORDER BY moment ROWS UNBOUNDED PRECEDING)
),
-- A stretch runs from one edge of a call to the next.
stretches AS (
  SELECT core_id, edge AS moment, NULL AS module, 0 AS sign,
    sum(CASE WHEN open & 32767 > 0 THEN length ELSE 0 END) AS compute,
    sum(CASE WHEN open & 1073741823 > 0 THEN length ELSE 0 END) AS cover,
    sum(CASE WHEN open & 35184372088831 > 0 THEN length ELSE 0 END) AS any_op,
    sum(CASE WHEN open >> 45 > 0 THEN length ELSE 0 END) AS flying,
    sum(CASE WHEN open >> 45 > 0 AND open & 1073741823 > 0 THEN length ELSE 0 END) AS hidden
  FROM swept WHERE length > 0 AND edge IS NOT NULL GROUP BY core_id, edge
  UNION ALL SELECT core_id, start_time - 1, module, -1, 0, 0, 0, 0, 0 FROM calls
  UNION ALL SELECT core_id, end_time - 1, module, 1, 0, 0, 0, 0, 0 FROM calls
),
accrued AS (
  SELECT core_id, module, sign, moment, sum(compute) OVER so_far AS compute,
    sum(cover) OVER so_far AS cover, sum(any_op) OVER so_far AS any_op,
    sum(flying) OVER so_far AS flying, sum(hidden) OVER so_far AS hidden
  FROM stretches WINDOW so_far AS (PARTITION BY core_id ORDER BY moment)
),
modules AS (
  SELECT core_id, module, count(*) FILTER (WHERE sign = 1) AS calls, sum(sign * moment) AS envelope,
    sum(sign * compute) AS compute, sum(sign * cover) AS cover, sum(sign * any_op) AS any_op,
    sum(sign * flying) AS flying, sum(sign * hidden) AS hidden
  FROM accrued WHERE sign <> 0 GROUP BY core_id, module
)
SELECT trace, core, unit, module, calls, envelope, compute, cover - compute AS collective,
  any_op - cover AS waiting, envelope - any_op AS no_op, flying AS in_flight, hidden,
  flying - hidden AS exposed,
  CASE WHEN module IS NULL THEN 'no calls of XLA modules: see overlap instead' END AS note
FROM gpnpu_machine LEFT JOIN modules USING (core_id)
ORDER BY trace, core_id, envelope DESC, module
