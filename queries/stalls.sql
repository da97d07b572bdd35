-- Why the core does not compute, by cause, per region and for the whole run.
-- A region's rows add up to its length less its compute and lost time. Set-up comes first, and then a
-- cause that the trace states. Elsewhere the cause is what is going on: a fetch, a collective, an on-chip
-- transfer or an off-chip one, in that order. Regions that share a name count as one.
-- Quadric's coarse trace cannot show waits. Its rows have the cause `not_recorded`, and no times.
--
-- param operations = 0 (0|1): 1 gives each operation a row of its own
-- column region: The region, or `(all)` for the run
-- column cause: As in `gaps`
-- column stalled (time): Time lost to it
-- column share (share): `stalled` over the region's length
-- column behind (time): The part of it in which what the core wanted stood behind another
--   transfer in an in-order queue; NULL where the trace does not say
-- column waiting_on: The operation behind most of it
INCLUDE PERFETTO MODULE gpnpu.regions;
INCLUDE PERFETTO MODULE gpnpu.waits;

WITH lengths AS MATERIALIZED (
  SELECT * FROM gpnpu_region_lengths!((SELECT * FROM gpnpu_span WHERE end_time > start_time)) AS by_name
),
by_operation AS (
  SELECT core_id, region, cause, operation, sum(length) AS stalled,
    sum(CASE WHEN wait_kind = 'in_order_queue' THEN length WHEN wait_kind IS NOT NULL THEN 0 END) AS behind
  FROM gpnpu_stalled_pieces!(gpnpu_span) AS pieces GROUP BY core_id, region, cause, operation
  UNION ALL SELECT core_id, region, cause, operation, NULL, NULL
  FROM gpnpu_unrecorded_waits!() AS unrecorded JOIN lengths USING (core_id)
),
by_cause AS (
  SELECT core_id, region, cause, operation,
    CASE WHEN $operations = 0 THEN sum(stalled) OVER alike ELSE stalled END AS stalled,
    CASE WHEN $operations = 0 THEN sum(behind) OVER alike ELSE behind END AS behind,
    row_number() OVER (
      PARTITION BY core_id, region, cause ORDER BY stalled DESC, coalesce(operation, '')) AS place
  FROM by_operation WINDOW alike AS (PARTITION BY core_id, region, cause)
)
SELECT trace, core, unit, region, cause, stalled,
  CAST(stalled AS DOUBLE) / duration AS share, behind, operation AS waiting_on
FROM by_cause JOIN lengths USING (core_id, region) JOIN gpnpu_machine USING (core_id)
WHERE place = 1 OR $operations <> 0
ORDER BY trace, core_id, position, duration DESC, region, stalled DESC, cause, place
