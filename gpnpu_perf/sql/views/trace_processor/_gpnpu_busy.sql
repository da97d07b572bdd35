WITH kinds(kind, role, scope) AS (VALUES {kinds}),
reached AS (
  SELECT core_id, kind, start_time,
    max(end_time) OVER (
      PARTITION BY core_id, kind ORDER BY start_time
      ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reach
  FROM (
    SELECT core_id, kind, start_time, end_time
    FROM _gpnpu_slice AS s CROSS JOIN kinds AS k
    WHERE s.role = k.role AND s.scope IS k.scope AND end_time > start_time
    -- A last row far ahead closes the last stretch.
    UNION ALL SELECT DISTINCT core_id, kind, 1 << 62, 1 << 62 FROM _gpnpu_core, kinds
  )
),
stretches AS (
  SELECT core_id, kind, start_time,
    lead(reach) OVER (PARTITION BY core_id, kind ORDER BY start_time) AS end_time
  FROM reached WHERE reach IS NULL OR start_time > reach
)
SELECT trace, core, core_id, kind, start_time, end_time
FROM stretches CROSS JOIN _gpnpu_core USING (core_id) WHERE end_time IS NOT NULL
