-- Each hole that an instruction fetch leaves, in the order of time.
-- `stalls` has their total per region. A core whose trace cannot show fetches gets one row, with a
-- note.
--
-- param limit = 100: How many holes per core; the longest are kept
-- column region: The innermost region at its start
-- column start_time (time): Its start
-- column duration (time): Its length
-- column so_far (time): Time in fetches up to its end
-- column pc: The address of the line
-- column wanted: The step whose code it is
-- column note: Why a core has no figures
WITH holes AS MATERIALIZED (
  SELECT core_id, hole, start_time AS moment, duration, so_far, pc, wanted FROM (
    SELECT core_id, start_time, duration, pc, wanted,
      sum(duration) OVER (PARTITION BY core_id ORDER BY start_time) AS so_far,
      row_number() OVER (PARTITION BY core_id ORDER BY duration DESC, start_time) AS hole
    FROM gpnpu_slice WHERE role = 'fetch' AND duration > 0
  ) AS ranked WHERE hole <= $limit
),
-- A region lies in two buckets of its own scale at most, so a time finds its regions by equality.
scaled AS MATERIALIZED (
  SELECT core_id, name, start_time, end_time, CAST(ceil(log2(duration + 1)) AS INT) AS scale
  FROM gpnpu_region
),
buckets AS MATERIALIZED (
  SELECT core_id, scale, start_time >> scale AS bucket, name, start_time, end_time FROM scaled
  UNION SELECT core_id, scale, end_time >> scale, name, start_time, end_time FROM scaled
),
probes AS MATERIALIZED (
  SELECT core_id, hole, moment, scale, moment >> scale AS bucket
  FROM holes JOIN (SELECT DISTINCT core_id, scale FROM scaled) AS scales USING (core_id)
),
homes AS MATERIALIZED (
  SELECT core_id, hole, name AS region FROM (
    SELECT core_id, hole, name, row_number() OVER (
      PARTITION BY core_id, hole ORDER BY end_time - start_time, coalesce(name, '')) AS place
    FROM probes JOIN buckets USING (core_id, scale, bucket)
    WHERE moment - start_time >= 0 AND end_time - moment > 0
  ) AS around WHERE place = 1
)
SELECT trace, core, unit, region, moment AS start_time, duration, so_far, pc, wanted,
  CASE WHEN hole IS NULL THEN 'this trace does not record instruction fetches' END AS note
FROM gpnpu_machine LEFT JOIN holes USING (core_id) LEFT JOIN homes USING (core_id, hole)
WHERE hole IS NOT NULL OR dialect <> 'gpnpu-perf'
  AND core_id NOT IN (SELECT core_id FROM _gpnpu_slice WHERE role = 'fetch')
ORDER BY trace, core_id, moment, hole
