-- The shop before it moved to MongoDB. The rows are synthetic. The last ten orders were copied over, and are in both.
SET NAMES utf8mb4, sql_mode = '';

CREATE TABLE orders (
  order_no BIGINT UNSIGNED PRIMARY KEY,
  created DATETIME NOT NULL,
  shipped_on DATE NOT NULL DEFAULT '0000-00-00',
  state ENUM('pending', 'paid', 'delivered', 'cancelled') NOT NULL,
  amount DECIMAL(10, 2) NOT NULL,
  city VARCHAR(40) CHARACTER SET latin1,
  KEY (state)
);

CREATE TABLE order_lines (
  order_no BIGINT UNSIGNED,
  line TINYINT UNSIGNED,
  sku CHAR(10) NOT NULL,
  quantity SMALLINT UNSIGNED NOT NULL,
  PRIMARY KEY (order_no, line),
  FOREIGN KEY (order_no) REFERENCES orders (order_no)
);

INSERT INTO orders
WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 119)
SELECT
  9999999890 + n,
  '2019-03-01 09:30:00' + INTERVAL n * 283 HOUR,
  IF(n % 10 = 9, '0000-00-00', '2019-03-03' + INTERVAL n * 283 DIV 24 DAY),
  IF(n % 10 = 9, 'cancelled', 'delivered'),
  19.90 + n * 37 % 400,
  ELT(1 + n % 3, 'München', 'São Paulo', 'Austin')
FROM numbers;

INSERT INTO order_lines
SELECT order_no, line, CONCAT('SKU-', LPAD((order_no + line) % 42 * 7, 6, '0')), 1 + (order_no + line) % 4
FROM orders, (SELECT 1 AS line UNION SELECT 2) AS two;
