-- How much of the data movement hides under compute, per region and for the whole run.
-- hidden + exposed = transfer, and compute + exposed + idle = duration. Regions that share a
-- name count as one.
--
-- column region: The region, or `(all)` for the run
-- column duration (time): Its length
-- column compute (time): Time in which the core computes
-- column transfer (time): Time in which any bytes move
-- column hidden (time): Transfer under compute
-- column exposed (time): Transfer with no compute
-- column idle (time): Neither
-- column off_chip (time): Time in which bytes move off chip
-- column on_chip (time): Time in which bytes move on chip
-- column collective (time): Time in collectives
WITH kinds(kind) AS (
  VALUES ('compute'), ('transfer'), ('active'), ('off_chip'), ('on_chip'), ('collective')
),
-- One sweep gives each kind's busy time up to every region's edge. A range join is quadratic.
points AS (
  SELECT core_id, kind, start_time AS moment, end_time, NULL AS region, 0 AS weight FROM gpnpu_busy
  UNION ALL SELECT core_id, kind, start_time, start_time, region, -1 FROM gpnpu_span, kinds
  UNION ALL SELECT core_id, kind, end_time, end_time, region, 1 FROM gpnpu_span, kinds
),
swept AS (
  SELECT core_id, kind, region, weight,
    sum(end_time - moment) OVER so_far - (max(end_time) OVER so_far - moment) AS busy_before
  FROM points
  WINDOW so_far AS (PARTITION BY core_id, kind ORDER BY moment ROWS UNBOUNDED PRECEDING)
),
busy AS (
  SELECT core_id, region,
    sum(weight * busy_before) FILTER (WHERE kind = 'compute') AS compute,
    sum(weight * busy_before) FILTER (WHERE kind = 'transfer') AS transfer,
    sum(weight * busy_before) FILTER (WHERE kind = 'active') AS active,
    sum(weight * busy_before) FILTER (WHERE kind = 'off_chip') AS off_chip,
    sum(weight * busy_before) FILTER (WHERE kind = 'on_chip') AS on_chip,
    sum(weight * busy_before) FILTER (WHERE kind = 'collective') AS collective
  FROM swept WHERE weight <> 0 GROUP BY core_id, region
),
spans AS (
  SELECT core_id, region, min(position) AS position, sum(end_time - start_time) AS duration
  FROM gpnpu_span GROUP BY core_id, region
)
SELECT trace, core, unit, region, duration, compute, transfer,
  compute + transfer - active AS hidden, active - compute AS exposed, duration - active AS idle,
  off_chip, on_chip, collective
FROM spans JOIN busy USING (core_id, region) JOIN gpnpu_machine USING (core_id)
ORDER BY trace, core_id, position, duration DESC, region
