-- The time in which a GPU or TPU has no activity, clipped to the window, by cause.
-- A hole has a row for each stretch of one cause.
-- Time in which kernels that the profiler lost may have run is no hole.
--
-- column hole: The whole hole's start, which tells holes apart
-- column cause: `launched_late` until that launch has returned, then `already_queued`.
--   `no_launch` if the capture has no launch for that activity. Until the launch, time in
--   which the host sets up has the kind of set-up instead, as in `gpnpu_set_up`
-- column start_time: The start of this part
-- column end_time: Its end
WITH by_launch AS MATERIALIZED (
  SELECT p.* FROM _gpnpu_hole_parts!(_gpnpu_machine) AS p JOIN gpnpu_machine AS m USING (core_id)
  WHERE p.start_time < m.end_time AND p.end_time > m.start_time
),
events AS MATERIALIZED (SELECT * FROM _gpnpu_host_set_up!() AS on_host),
in_set_up AS MATERIALIZED (SELECT * FROM _gpnpu_idle_in_set_up!(by_launch, events) AS met),
marked AS MATERIALIZED (
  SELECT core_id, hole, cause, start_time, end_time, CASE WHEN cause <> 'already_queued' THEN is_met END AS is_met
  FROM by_launch LEFT JOIN (SELECT DISTINCT core_id, hole, 1 AS is_met FROM in_set_up) AS met USING (core_id, hole)
),
parts AS (
  SELECT core_id, hole, cause, start_time AS low, end_time AS high FROM marked WHERE is_met IS NULL
  UNION ALL SELECT core_id, hole, set_up, start_time, end_time FROM in_set_up
  UNION ALL SELECT core_id, hole, cause, start_time, end_time
  FROM gpnpu_complement!(in_set_up, (SELECT * FROM marked WHERE is_met = 1), (core_id, hole)) AS rest
  JOIN (SELECT core_id, hole, cause FROM marked WHERE is_met = 1) AS whole USING (core_id, hole)
)
SELECT trace, core, core_id, hole, cause,
  CASE WHEN low > start_time THEN low ELSE start_time END AS start_time,
  CASE WHEN high < end_time THEN high ELSE end_time END AS end_time
FROM parts JOIN gpnpu_machine USING (core_id) WHERE low < end_time AND high > start_time
