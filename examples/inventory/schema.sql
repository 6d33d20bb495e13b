CREATE TABLE stock (
    sku      text PRIMARY KEY,
    quantity integer NOT NULL
);

INSERT INTO stock VALUES ('bell', 100000), ('chain', 100000), ('pedal', 100000), ('saddle', 100000);
