CREATE DATABASE board;
USE board;
CREATE TABLE notes (id VARCHAR(32) PRIMARY KEY, token VARCHAR(32), body VARCHAR(200));
CREATE TABLE topics (number INT PRIMARY KEY, name VARCHAR(64), about VARCHAR(200));
INSERT INTO topics VALUES (1, 'lamp', 'It shines.'), (2, 'O''Brien', 'A name with a quote.');
