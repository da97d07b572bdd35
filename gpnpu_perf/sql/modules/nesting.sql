-- Events that run inside one another, as ops do.

-- The innermost event of each thread over time. An event has `core_id`, `thread`, `name`, its
-- `parent`'s name, `start_time` and `end_time`, as in `gpnpu_host_slice`.
-- returns: `core_id`, `name`, `start_time`, `end_time`
CREATE PERFETTO MACRO gpnpu_innermost(events TableOrSubquery) RETURNS TableOrSubquery AS (
  -- A thread runs an event from its start, and the event's parent from its end. At one moment, ends
  -- come before starts, inner ends first, and outer starts first.
  SELECT core_id, name, start_time, end_time FROM (
    SELECT core_id, name, moment AS start_time,
      lead(moment) OVER (PARTITION BY core_id, thread ORDER BY moment, is_start, turn, name) AS end_time
    FROM (
      SELECT core_id, thread, name, start_time AS moment, 1 AS is_start, start_time - end_time AS turn
      FROM $events AS _events
      UNION ALL SELECT core_id, thread, parent, end_time, 0, end_time - start_time FROM $events AS _events
    ) AS _changes
  ) AS _stretches WHERE name IS NOT NULL
);

-- The time in each op that later ops on its lane take. An op has `core_id`, `lane`, `id`,
-- `start_time` and `end_time`. One that overlaps no other gets no row, so use LEFT JOIN.
-- returns: `id`, `inner_time`
CREATE PERFETTO MACRO gpnpu_inner_time(ops TableOrSubquery) RETURNS TableOrSubquery AS (
  WITH _neighboured AS (
    SELECT core_id, lane, id, start_time, end_time, max(end_time) OVER before AS reach,
      lead(start_time) OVER before AS next_start, lead(end_time) OVER before AS next_end
    FROM $ops AS _ops WHERE end_time > start_time
    WINDOW before AS (PARTITION BY core_id, lane ORDER BY start_time, end_time DESC, id
      ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
  ),
  -- The few that overlap another. One that the next outlasts gives way to it.
  _tangled AS MATERIALIZED (
    SELECT core_id, lane, id, start_time, end_time - start_time AS duration,
      CASE WHEN next_start < end_time AND next_end > end_time THEN next_start ELSE end_time END AS end_time,
      row_number() OVER (ORDER BY core_id, lane, start_time, end_time DESC, id) AS place
    FROM _neighboured WHERE start_time < reach OR next_start < end_time
  ),
  _levelled AS (
    SELECT core_id, lane, opened, moment, lead(moment) OVER so_far - moment AS length,
      sum(_step) OVER so_far AS depth, row_number() OVER so_far AS turn
    FROM (
      SELECT core_id, lane, start_time AS moment, 1 AS _step, place AS opened FROM _tangled
      UNION ALL SELECT core_id, lane, end_time, -1, 0 FROM _tangled
    ) AS points
    WINDOW so_far AS (PARTITION BY core_id, lane ORDER BY moment, opened ROWS UNBOUNDED PRECEDING)
  ),
  -- Each stretch belongs to the op that last opened at its depth.
  _owned AS (
    SELECT place, sum(length) AS self FROM (
      SELECT max(opened) OVER (PARTITION BY core_id, lane, depth ORDER BY turn) AS place, length
      FROM _levelled WHERE depth > 0
    ) AS stretches GROUP BY place
  )
  SELECT id, duration - self AS inner_time FROM _tangled JOIN _owned USING (place)
);
