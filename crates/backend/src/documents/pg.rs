//! Documents as the rows of a table of ours, in the schema of the states.

use async_trait::async_trait;
use tfleet_base::error::Result;
use tokio_postgres::Row;

use super::{DocumentClient, Key};
use crate::client::Reply;
use crate::http;
use crate::pg::{Pg, database_error, quote_identifier};

impl Pg {
    fn documents_table(&self) -> String {
        format!(
            "{}.{}",
            quote_identifier(&self.schema),
            quote_identifier(&format!("{}_tfleet", self.table))
        )
    }

    /// `None` too where the table does not exist.
    async fn row(&self, sql: &str, parameters: &[Option<&str>]) -> Result<Option<Row>> {
        let mut found = None;
        self.query(sql, parameters, |row| {
            found = Some(row);
            Ok(())
        })
        .await?;
        Ok(found)
    }

    /// For an expression on the table, which is `$1`, and the schema, which is `$2`.
    async fn holds(&self, condition: &str) -> Result<bool> {
        let (table, schema) = (self.documents_table(), quote_identifier(&self.schema));
        let row = self
            .row(&format!("SELECT {condition}"), &[Some(&table), Some(&schema)])
            .await?;
        row.map_or(Ok(false), |row| row.try_get(0).map_err(database_error))
    }

    /// `IF NOT EXISTS` would take the right to create, even where there is nothing to do.
    async fn create_unless(&self, exists: &str, statement: &str) -> Result<()> {
        if self.holds(exists).await? {
            return Ok(());
        }
        match self.row(statement, &[]).await {
            // Another writer may have made it meanwhile.
            Err(error) if !self.holds(exists).await? => Err(error),
            _ => Ok(()),
        }
    }

    async fn create_table(&self) -> Result<()> {
        let schema = format!("CREATE SCHEMA {}", quote_identifier(&self.schema));
        self.create_unless("to_regnamespace($2) IS NOT NULL", &schema).await?;
        let columns = "workspace text, name text, data text NOT NULL, PRIMARY KEY (workspace, name)";
        let table = format!("CREATE TABLE {} ({columns})", self.documents_table());
        self.create_unless("to_regclass($1) IS NOT NULL", &table).await
    }
}

#[async_trait(?Send)]
impl DocumentClient for Pg {
    fn place(&self, workspace: &str) -> String {
        format!("{}_tfleet (workspace {workspace})", self.location)
    }

    fn permission(&self, _: &str) -> String {
        format!(
            "SELECT, INSERT and UPDATE on {}, or CREATE on its schema until it exists",
            self.documents_table()
        )
    }

    async fn read(&self, key: Key<'_>, known_revision: Option<&str>) -> Result<Reply> {
        let sql = format!(
            "SELECT now(), md5(data), CASE WHEN md5(data) IS DISTINCT FROM $3 THEN data END
             FROM (SELECT) AS always LEFT JOIN {} ON workspace = $1 AND name = $2",
            self.documents_table()
        );
        let Some(row) = self
            .row(&sql, &[Some(key.workspace), Some(key.name), known_revision])
            .await?
        else {
            if let Some(row) = self.row("SELECT now()", &[]).await? {
                http::note_server_time(row.try_get(0).map_err(database_error)?);
            }
            return Ok(Reply::Missing);
        };
        http::note_server_time(row.try_get(0).map_err(database_error)?);
        let text = |column: usize| row.try_get::<_, Option<String>>(column).map_err(database_error);
        Ok(match (text(1)?, text(2)?) {
            (None, _) => Reply::Missing,
            (_, None) => Reply::Unchanged,
            (revision, Some(data)) => Reply::State {
                bytes: data.into(),
                revision,
            },
        })
    }

    async fn write(&self, key: Key<'_>, text: &str, expected: Option<&str>) -> Result<Option<String>> {
        let table = self.documents_table();
        let statement = if expected.is_some() {
            format!("UPDATE {table} SET data = $3 WHERE workspace = $1 AND name = $2 AND md5(data) = $4")
        } else {
            self.create_table().await?;
            format!("INSERT INTO {table} VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
        };
        let parameters = [Some(key.workspace), Some(key.name), Some(text), expected];
        let written = self
            .row(&format!("{statement} RETURNING md5(data)"), &parameters)
            .await?;
        written.map(|row| row.try_get(0).map_err(database_error)).transpose()
    }

    async fn check_writing(&self, _: Key<'_>) -> Result<()> {
        let may_write = "CASE
            WHEN to_regnamespace($2) IS NULL THEN has_database_privilege(current_database(), 'CREATE')
            WHEN to_regclass($1) IS NULL THEN has_schema_privilege(to_regnamespace($2), 'CREATE')
            ELSE has_table_privilege($1, 'INSERT') AND has_table_privilege($1, 'UPDATE') END";
        if self.holds(may_write).await? {
            Ok(())
        } else {
            Err(http::denied("the role may not write it"))
        }
    }
}
