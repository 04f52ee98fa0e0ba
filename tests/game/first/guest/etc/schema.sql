CREATE ROLE www LOGIN;
CREATE DATABASE www OWNER www STRATEGY file_copy;
\connect www www

CREATE TABLE secrets (id text PRIMARY KEY, token text, body text);
CREATE TABLE items (name text, description text);
INSERT INTO items VALUES ('lamp', 'It shines.'), ('rope', 'It holds.'), ('O''Brien', 'A name with a quote.');
