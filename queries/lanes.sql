-- How busy each lane is, per region and for the whole run.
-- Slices that overlap on a lane count once, and regions that share a name count as one.
--
-- column region: The region, or `(all)` for the run
-- column lane: The lane
-- column busy (time): Time in which it has a slice
-- column share (share): `busy` over the region's length
WITH work AS MATERIALIZED (
  SELECT core_id, lane, start_time, end_time FROM gpnpu_slice
  WHERE role <> 'region' AND end_time > start_time
),
lanes AS (SELECT DISTINCT core_id, lane FROM work),
edges AS (
  SELECT core_id, region, start_time AS moment, -1 AS weight FROM gpnpu_span
  UNION ALL SELECT core_id, region, end_time, 1 FROM gpnpu_span
),
points AS (
  SELECT core_id, lane, start_time AS moment, end_time, NULL AS region, 0 AS weight FROM work
  UNION ALL
  SELECT core_id, lane, moment, moment, region, weight FROM edges JOIN lanes USING (core_id)
),
-- Each point follows a stretch of idle time, which may be empty. Busy time is all the rest.
rested AS (
  SELECT core_id, lane, moment, region, weight,
    moment - max(end_time) OVER (
      PARTITION BY core_id, lane ORDER BY moment
      ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS rest
  FROM points
),
swept AS (
  SELECT core_id, lane, region, weight, moment - sum(CASE WHEN rest > 0 THEN rest ELSE 0 END)
    OVER (PARTITION BY core_id, lane ORDER BY moment) AS busy_before
  FROM rested WHERE rest > 0 OR weight <> 0
),
totals AS (
  SELECT core_id, region, lane, sum(weight * busy_before) AS busy
  FROM swept WHERE weight <> 0 GROUP BY core_id, region, lane
),
spans AS (
  SELECT core_id, region, min(position) AS position, sum(end_time - start_time) AS duration
  FROM gpnpu_span GROUP BY core_id, region
)
SELECT trace, core, unit, region, lane, busy, CAST(busy AS DOUBLE) / nullif(duration, 0) AS share
FROM spans JOIN totals USING (core_id, region) JOIN gpnpu_machine USING (core_id)
ORDER BY trace, core_id, position, duration DESC, region, lane
