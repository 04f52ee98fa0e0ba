CREATE TEMPORARY TABLE items AS
  WITH RECURSIVE numbers(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM numbers WHERE id < 400000)
  SELECT id, id * 4099 % 100003 AS owner, 'item ' || (id * 31 % 997) AS name FROM numbers;
CREATE INDEX by_owner ON items (owner);
UPDATE items SET name = upper(name) WHERE owner % 5 = 0;
SELECT count(*), count(DISTINCT a.name || b.name) FROM items a JOIN items b ON a.id = b.owner;
