//! Finds what would keep a command from starting, for `hostpool workflow check`.

use std::io::{self, Read};
use std::path::Path;

use nix::errno::Errno;

use super::Program;
use crate::action::Obstacle;

impl Program {
    /// Whether the command could start, judged without starting it.
    pub fn check(&self) -> Result<(), Obstacle> {
        let everywhere = |error: io::Error| Obstacle::Everywhere(self.cannot_run(&error));
        let on_this_machine = |error: io::Error| Obstacle::OnThisMachine(self.cannot_run(&error));
        let (name, folder) = (self.name(), self.working_folder());
        let has_absolute_cwd = self.cwd.as_ref().is_some_and(|cwd| cwd.starts_with('/'));
        if !folder.is_dir() && !has_absolute_cwd {
            return Err(everywhere(Errno::ENOENT.into()));
        }
        if name.contains('/') && !name.starts_with('/') && !has_absolute_cwd {
            let file = folder.join(name);
            check_executable(&file).map_err(everywhere)?;
            check_first_line(&file).map_err(everywhere)?;
        }

        let mut path = std::env::var_os("PATH").unwrap_or_default();
        let mut is_path_known = true;
        let mut variables = Ok(());
        for (variable, value) in &self.env {
            match value.fill() {
                Ok(value) if variable == "PATH" => path = value.into(),
                Ok(_) => {}
                Err(unset) => {
                    is_path_known &= variable != "PATH";
                    variables = variables.and(Err(Obstacle::OnThisMachine(unset)));
                }
            }
        }
        folder.metadata().map_err(on_this_machine)?;
        let found = if name.contains('/') {
            check_executable(&folder.join(name))
        } else {
            std::env::split_paths(&path)
                .find_map(|entry| check_executable(&folder.join(entry).join(name)).ok())
                .ok_or(Errno::ENOENT.into())
        };
        // No machine has a program of that name: it is a command line, or the file beside it.
        let is_beside = !name.contains('/') && folder.join(name).is_file();
        let is_slip = name.contains(' ') || (is_beside && is_path_known);
        match found {
            Err(error) if is_slip => Err(everywhere(error)),
            found => variables.and(found.map_err(on_this_machine)),
        }
    }
}

fn check_executable(file: &Path) -> io::Result<()> {
    if !file.metadata()?.is_file() {
        return Err(Errno::EACCES.into());
    }
    Ok(nix::unistd::access(file, nix::unistd::AccessFlags::X_OK)?)
}

/// Fails as the kernel would on a script whose `#!` line is missing or was saved on Windows.
fn check_first_line(file: &Path) -> io::Result<()> {
    let mut start = vec![];
    std::fs::File::open(file)?
        .take(256)
        .read_to_end(&mut start)?;
    let first_line = start
        .split(|byte| *byte == b'\n')
        .next()
        .unwrap_or_default();
    let is_binary = start.contains(&0);
    match first_line.starts_with(b"#!") {
        true if first_line.ends_with(b"\r") => Err(Errno::ENOENT.into()),
        false if !is_binary => Err(Errno::ENOEXEC.into()),
        _ => Ok(()),
    }
}
